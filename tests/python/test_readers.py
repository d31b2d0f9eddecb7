"""Pairs, corpora and conversations as people have them, against `transformers`."""

import json
from typing import Any

import lego_interp as li
import tokenizers
import torch
import transformers
from tiny_models import Case

ROWS = [("a b c", "a d c", " e", " f"), ("g h i j", "k h i j", " l", " m"), ("n o", "p q o", " r", " s")]
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ turn.role[0] }} {{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a{% endif %}"
)


def logit_difference(model: Any, ids: list[int], correct: int, incorrect: int) -> float:
    logits = model(torch.tensor([ids])).logits[0, -1]
    return float(logits[correct] - logits[incorrect])


class Readers(Case):
    def test_published_layouts_give_the_numbers_of_a_clean_file(self) -> None:
        folder, model, tokenizer = self.make("GPT2LMHeadModel")
        ours = li.load(folder)
        ids = [[tokenizer(text).input_ids for text in row] for row in ROWS]
        expected = sum(logit_difference(model, clean, yes[0], no[0]) for clean, _, yes, no in ids) / len(ROWS)

        def rows(*names: str) -> list[dict[str, str]]:
            return [{name: cell for name, cell in zip(names, row, strict=True) if name} for row in ROWS]

        def write(name: str, text: str) -> str:
            (self.folder / name).write_text(text)
            return str(self.folder / name)

        clean = li.patch(ours, rows("clean", "corrupted", "correct", "incorrect"), by="head").data
        self.assertAlmostEqual(clean["untouched"]["clean"]["mean"], expected, delta=1e-4)
        numbered = "".join(
            f"\n0,{a},{b},{own[2][0]},{own[3][0]}" for (a, b, *_), own in zip(ROWS, ids, strict=True)
        )
        renamed = write("renamed.csv", ",clean,corrupted,correct,incorrect" + numbered)
        prefixes = rows("clean_prefix", "patch_prefix", "clean_answer", "patch_answer")
        held = {"prompts": rows("clean", "corrupt", "answers", "wrong_answers")}
        layouts: list[tuple[Any, Any]] = [
            (write("ids.csv", ",clean,corrupted,correct_idx,incorrect_idx" + numbered), None),
            (renamed, "correct_id=correct,incorrect_id=incorrect"),
            (write("prefixes.json", "\n".join(map(json.dumps, prefixes))), None),
            (write("held.json", json.dumps(held, indent=2)), None),
            (rows("w", "x", "y", "z"), {"clean": "w", "corrupted": "x", "correct": "y", "incorrect": "z"}),
        ]
        for pairs, columns in layouts:
            found = li.patch(ours, pairs, by="head", columns=columns).data
            for key in ("results", "untouched", "first_pair"):
                self.assertEqual(found[key], clean[key], pairs)
        with self.assertRaisesRegex(li.FileError, 'token ids .32 is " e".*correct_id=correct'):
            li.patch(ours, renamed)

        words = [
            {"one_prefix_prefix": a, "one_prefix_word_good": c[1], "one_prefix_word_bad": d[1]}
            for a, _, c, d in ROWS
        ]
        self.assertAlmostEqual(li.lens(ours, words).data["results"][-1]["effect"], expected, delta=1e-4)
        self.assertAlmostEqual(li.diff(ours, ours, pairs=words).data["before"]["mean"], expected, delta=1e-4)
        alone = li.lens(ours, rows("clean", "", "correct", ""), objective="log-probability").data["results"][
            -1
        ]
        chances = [model(torch.tensor([a])).logits[0, -1].log_softmax(0)[yes[0]] for a, _, yes, _ in ids]
        self.assertAlmostEqual(alone["effect"], float(sum(chances)) / len(ROWS), delta=1e-4)
        with self.assertRaisesRegex(li.Error, "no corrupted prompts.*`other`"):
            li.patch(ours, rows("clean", "other", "correct", "incorrect"))

    def test_a_corpus_is_scored_in_pieces(self) -> None:
        folder, model, tokenizer = self.make("GPT2LMHeadModel")
        first, second = " ".join("abcd" * 16), "e f g"
        (self.folder / "corpus.txt").write_text(f"h i\n\nj\n{first} {second}\n")
        pieces = [torch.tensor([tokenizer(text).input_ids]) for text in ("h i", first, second)]
        total = sum((ids.shape[1] - 1) * float(model(ids, labels=ids).loss) for ids in pieces)
        found = li.diff(folder, folder, texts=self.folder / "corpus.txt", quick=True).data
        self.assertAlmostEqual(found["before"]["mean"], total / 66, delta=1e-4)
        self.assertEqual(found["left_out"], {"too_short": 1, "split": 1})
        self.assertRegex(str(found["warnings"]), "too short to measure: line 3.*can read: line 4")
        guarded = li.check(folder, self.folder / "corpus.txt", save_baseline=self.folder / "b.toml").data
        self.assertEqual(guarded["left_out"], found["left_out"])
        loss = next(row["expected"] for row in guarded["results"] if row["measure"] == "loss.texts")
        self.assertAlmostEqual(loss, total / 66, delta=1e-3)

    def test_conversations_have_the_tokens_of_the_chat_template(self) -> None:
        folder, model, tokenizer = self.make("LlamaForCausalLM")
        tokenizer.chat_template, tokenizer.add_bos_token = TEMPLATE, True
        tokenizer.save_pretrained(folder)
        ours, chatting = li.load(folder, start_token=True), li.load(folder, chat=True)

        def turns(**contents: str) -> list[dict[str, str]]:
            return [{"role": role, "content": content} for role, content in contents.items()]

        def ids_of(chat: list[dict[str, str]]) -> list[int]:
            goes_on = chat[-1]["role"] == "assistant"
            flags = {"add_generation_prompt": not goes_on, "continue_final_message": goes_on}
            return list(tokenizer.apply_chat_template(chat, **flags)["input_ids"])

        yes, no = tokenizer(" e f").input_ids[1:]
        for chats in (
            [turns(system=cue, user="c d") for cue in "ab"],
            [turns(user=f"c {cue}", assistant="g h") for cue in "ab"],
            [turns(user=f"c {cue}") for cue in "ab"],
        ):
            self.assertEqual(li.predict(ours, chats[0]).data["results"][0]["ids"], ids_of(chats[0]))
            pair = {"clean": chats[0], "corrupted": chats[1], "correct": " e", "incorrect": " f"}
            untouched = li.patch(ours, pair, by="layer").data["untouched"]
            for side, chat in zip(("clean", "corrupted"), chats, strict=True):
                expected = logit_difference(model, ids_of(chat), yes, no)
                self.assertAlmostEqual(untouched[side]["mean"], expected, delta=1e-4)
        typed = {**pair, "clean": "c a", "corrupted": "c b"}
        self.assertEqual(li.patch(chatting, typed, by="layer").data["untouched"], untouched)

        whole = turns(user="c d", assistant="e f")
        tokens = tokenizer.convert_ids_to_tokens(tokenizer.apply_chat_template(whole)["input_ids"])
        self.assertEqual(li.attn(ours, [whole]).data["tokens"], tokens)
        as_chat = li.diff(chatting, chatting, texts=[{"prompt": "c d", "answer": "e f"}], quick=True)
        self.assertEqual(
            as_chat.data["before"], li.diff(ours, ours, texts=[whole], quick=True).data["before"]
        )

    def test_a_reasoning_model_s_answer_is_read_after_its_empty_thoughts(self) -> None:
        folder, model, tokenizer = self.make("Qwen3ForCausalLM")
        # As in Qwen3's template, a finished reply always has thoughts, which are `t u` here.
        tokenizer.chat_template = (
            "{% for turn in messages %}{{ turn.role[0] }}{% if turn.role == 'assistant' %} t u{% endif %}"
            " {{ turn.content }}{{ eos_token }}{% endfor %}"
            "{% if add_generation_prompt %}a{% if enable_thinking is false %} t u{% endif %}{% endif %}"
        )
        tokenizer.save_pretrained(folder)
        ids = tokenizer.apply_chat_template(
            [{"role": "user", "content": "c d"}], add_generation_prompt=True, enable_thinking=False
        )["input_ids"]
        self.assertEqual(li.predict(li.load(folder, chat=True), "c d").data["results"][0]["ids"], ids)

        reply = [*tokenizer(" e", add_special_tokens=False).input_ids, tokenizer.eos_token_id]
        logits = model(torch.tensor([ids + reply])).logits[0, len(ids) - 1 : -1]
        (self.folder / "one.jsonl").write_text(json.dumps({"prompt": "c d", "answer": "e"}))
        found = self.report(folder, "eval", "--chat", "--examples=one.jsonl")["results"][0]["loss"]
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(reply))
        self.assertAlmostEqual(found, float(expected), delta=1e-4)

    def test_letters_of_several_bytes_are_readable(self) -> None:
        folder, _, _ = self.make("GPT2LMHeadModel", vocab_size=257)
        alphabet = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
        tokenizer = transformers.GPT2Tokenizer(
            vocab={byte: at for at, byte in enumerate(alphabet)}, merges=[]
        )
        tokenizer.save_pretrained(folder)
        ours, text = li.load(folder), "á 猫"
        pair = {"clean": text, "corrupted": "é 猫", "correct": "犬", "incorrect": "é"}
        for result in (
            li.attn(ours, text),
            li.predict(ours, text, top=257),
            li.patch(ours, pair, by="position"),
        ):
            self.assertIn("猫 3/3", str(result))
            self.assertNotRegex(str(result), "[ÃĠ\ufffd]")
        answers = {answer["token"] for answer in li.predict(ours, text, top=257).data["results"][0]["top"]}
        self.assertLessEqual({f"<0x{byte:02X}>" for byte in range(128, 256)}, answers)
        self.assertEqual(ours.tokenize(text).strings[0][-1], "猫 3/3")
