"""Training a sparse autoencoder or a transcoder."""

from . import _native
from ._inputs import native_examples, refuse_columns
from ._job import native_model, native_options, run
from ._values import Columns, FilePath, Texts
from .model import Model
from .result import Result


def dictionary(
    model: Model | FilePath,
    texts: Texts | FilePath | None = None,
    *,
    out: FilePath,
    columns: Columns | None = None,
    site: str | None = None,
    layer: int | None = None,
    transcoder: bool = False,
    to_site: str | None = None,
    architecture: str | None = None,
    features: int | None = None,
    k: int | None = None,
    tokens: int | None = None,
    passes: int | None = None,
    batch: int | None = None,
    lr: float | None = None,
    context: int | None = None,
    held_out: int | None = None,
    buffer: int | None = None,
    no_baselines: bool = False,
    f32_search: bool = False,
    seed: int | None = None,
    on: int | str | None = None,
) -> Result:
    """Trains a sparse autoencoder or a transcoder, saves it in SAELens's format, and measures it.

    The table `results` compares the dictionary with neurons, PCA and a frozen random decoder on held-out
    text. The table `curve` follows the training. If the call is interrupted, the same call continues it.

    Args:
        model: A `Model`, or a name that `load` accepts.
        texts: The name of a file of any size, or a list of texts. Without texts, a run uses its own examples
            or chains.
        out: The folder for the dictionary. It must be new or empty, or hold an unfinished training.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        site: The site that the dictionary reads: a kind such as `"residual"`, which is the default, or a full
            name such as `"blocks.3.hook_resid_post"`.
        layer: The layer of a kind of site, counted from 1.
        transcoder: Predict the output of the layer's feed-forward block from the input of that block.
        to_site: Train a transcoder that predicts this later site from `site`.
        architecture: `"topk"`, which is the default, or `"batchtopk"`.
        features: The number of features. The default is 8 times the site's width, at most 16384.
        k: The number of features that are active at a token. The default is 32, or a quarter of the site's
            width if smaller.
        tokens: The number of tokens to train on. The default is a million. A shorter text is repeated.
        passes: How many times each of those tokens is trained on. The default is 8.
        batch: The number of tokens in a step. The default is 2048, or fewer in a short training.
        lr: The peak learning rate. The default is 0.05 divided by the square root of the site's width.
        context: Split longer texts into chunks of this many tokens. The default is 256.
        held_out: The most tokens to hold out for the report. The default is 8192.
        buffer: The most memory for stored activations, in MB. The default is 1000.
        no_baselines: Leave out the baselines. This halves the time of the steps.
        f32_search: On a CPU, search for each token's largest features without a first pass in integers.
        seed: The seed for the first weights and the order of the tokens.
        on: Without texts, train on this experience of the run.
    """
    if texts is None:
        refuse_columns(columns)
    options = {
        "site": site,
        "layer": layer,
        "transcoder": transcoder,
        "to_site": to_site,
        "architecture": architecture,
        "features": features,
        "k": k,
        "tokens": tokens,
        "passes": passes,
        "batch": batch,
        "lr": lr,
        "context": context,
        "held_out": held_out,
        "buffer": buffer,
        "no_baselines": no_baselines,
        "f32_search": f32_search,
        "seed": seed,
        "on": on,
    }
    given = native_examples(texts, columns=columns)
    return run(_native.dictionary, native_model(model), given, out, native_options(options))
