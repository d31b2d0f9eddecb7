//! Training a sparse autoencoder or a transcoder, and measuring it on held-out inputs beside its baselines.

mod inputs;
mod options;
mod report;

use std::path::Path;

use self::inputs::Inputs;
pub use self::{
    options::DictionaryOptions,
    report::{DictionaryReport, Method},
};
use super::{AnyModel, ChainOptions, Progress};
use data::{
    Result,
    error::require,
    options::option,
    store::{Lock, OutputKind, Outputs, remove, write_file},
};
use dictionary::{BaselineKind, STATE_FILE, Trained, Training, check_folder, fit_baselines};
use interp::{
    dictionary::{Dictionary, Fit, SparseCoder},
    prompts::Corpus,
};
use model::{Model, Site, memory::require_room};

/// The report, which is kept beside the dictionary.
const REPORT_FILE: &str = "report.json";

/// Refuses a folder that cannot take a new dictionary, and holds no unfinished one. Call it before a model is opened.
pub fn check_out(folder: &Path) -> Result<()> {
    Outputs::default().check(folder, OutputKind::Folder).and_then(|()| check_folder(folder))
}

/// Trains into the folder `out`, or goes on with the unfinished training that is there. Without texts, a run has its own
/// examples or chains.
pub fn dictionary(
    model: AnyModel<'_>,
    texts: Option<Corpus>,
    out: &Path,
    options: &DictionaryOptions,
    progress: &dyn Progress,
) -> Result<DictionaryReport> {
    options.check(texts.is_some())?;
    check_out(out)?;
    let name = out.display().to_string();
    if matches!(model, AnyModel::Snapshot(..)) && texts.is_none() {
        let subject = model.subject(&ChainOptions { on: options.on.clone(), ..ChainOptions::default() })?;
        let job = Job::new((subject.encoder().model(), &subject.name()), out, options, progress)?;
        let inputs = Inputs::of_chains(&subject, options, &job.settings)?;
        return job.run(inputs, |coder, context| {
            Dictionary::of_model(&name, (job.model, &job.model_name), job.sites, &coder, context)
        });
    }
    let checkpoint = model.pretrained()?;
    require!(
        texts.is_some() || checkpoint.snapshot.is_some(),
        "{} has no examples of its own; give the texts to train on with {}",
        checkpoint.source(),
        option("text-file")
    );
    let job = Job::new((&checkpoint.model, checkpoint.source()), out, options, progress)?;
    let inputs = Inputs::of_texts(checkpoint, texts, (options, &job.settings), progress)?;
    job.run(inputs, |coder, context| Dictionary::new(&name, checkpoint, job.sites, coder, context))
}

struct Job<'a> {
    model: &'a Model,
    model_name: String,
    sites: [Site; 2],
    settings: dictionary::Settings,
    has_baselines: bool,
    out: &'a Path,
    progress: &'a dyn Progress,
}

impl<'a> Job<'a> {
    fn new(
        (model, model_name): (&'a Model, &str),
        out: &'a Path,
        options: &DictionaryOptions,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let sites = options.sites(model)?;
        let (settings, has_baselines) = (options.settings(model, sites[1])?, !options.no_baselines);
        Ok(Self { model, model_name: model_name.to_owned(), sites, settings, has_baselines, out, progress })
    }

    /// `place` makes a dictionary of the trained coder and the length of the longest prompt.
    fn run(
        &self,
        inputs: Inputs,
        place: impl FnOnce(SparseCoder, usize) -> Result<Dictionary>,
    ) -> Result<DictionaryReport> {
        let &Self { model, sites, ref settings, has_baselines: has_baseline, out, progress, .. } = self;
        let training =
            Training { model, sites, prompts: &inputs.training, settings, has_baseline, folder: out };
        let remedy = format!("lower {}, {} or {}", option("features"), option("batch"), option("buffer"));
        require_room(model.device(), training.bytes()?, "training this dictionary takes", &remedy)?;
        let _lock = Lock::take(out)?;
        // Another process may have finished a dictionary here while the texts were read.
        check_folder(out)?;
        let Trained { coder, history, frozen, resumed_at, seconds } =
            training.run(&|share, message| progress.report(share, message))?;
        let trained = place(coder, inputs.training.longest)?;
        trained.save(out, model)?;

        let mut coders = vec![(Method::Dictionary, sites, &trained.coder)];
        coders.extend(frozen.iter().map(|(coder, _)| (Method::FrozenDecoder, sites, coder)));
        progress.report(0.0, "measuring");
        let baselines = if has_baseline { fit_baselines(&training)? } else { Vec::new() };
        coders.extend(baselines.iter().map(|baseline| {
            let method = match baseline.kind {
                BaselineKind::Neurons => Method::Neurons,
                BaselineKind::Coordinates => Method::Coordinates,
                BaselineKind::Pca => Method::Pca,
            };
            (method, baseline.sites, &baseline.coder)
        }));
        let mut results = Vec::<(Method, Fit)>::new();
        for group in coders.chunk_by(|first, second| first.1 == second.1) {
            let fits =
                inputs.held_out.measure(model, group[0].1, &Vec::from_iter(group.iter().map(|one| one.2)))?;
            results.extend(group.iter().map(|one| one.0).zip(fits));
            progress.report(results.len() as f64 / coders.len() as f64, "measuring");
        }

        let (held_out_inputs, measure) = inputs.held_out.about();
        let report = DictionaryReport {
            model: self.model_name.clone(),
            out: out.to_owned(),
            site: trained.site_names(model),
            is_transcoder: trained.is_transcoder(),
            settings: settings.clone(),
            source: inputs.source,
            text_tokens: inputs.training.tokens,
            context: inputs.training.longest,
            held_out_inputs,
            measure,
            resumed_at,
            seconds,
            results,
            history,
            frozen_history: frozen.map(|(_, history)| history),
            left_out: inputs.left_out,
            input_warnings: inputs.warnings,
        };
        write_file(&out.join(REPORT_FILE), format!("{:#}\n", report.json()).as_bytes())?;
        remove(&out.join(STATE_FILE)).map(|()| report)
    }
}
