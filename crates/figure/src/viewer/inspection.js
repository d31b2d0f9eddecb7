// What `inspect` says of the open head: its report if the page holds one, and the command that gives it.
/* global headWords, nearest */
/* exported canInspect, showInspection, reportOn, firstReported */

function shellWord(word) {
  return /^[\w@%+=:,./][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function reportOn(run, head) {
  return run.reports?.find(({ layer, head: own }) => layer === head.layer && own === (head.head || 1))?.text;
}

/** The layer and head of the first report, if there is one. */
function firstReported({ reports = [] }) {
  return reports.length ? { layer: reports[0].layer, head: reports[0].head } : {};
}

/** `inspect` describes one head of a model that reads text. */
function canInspect({ run, choice, isDifference }) {
  return !isDifference && run.reads_text && (run.heads === 1 || choice.head > 0);
}

/** A frame has no weights, so the nearest snapshot is inspected. A model in Python has no name to give a command. */
function inspectCommand({ run, point }, name) {
  const saved = run.points.filter(({ snapshot }) => snapshot);
  const { checkpoint } = saved[nearest(saved, point.step)];
  return checkpoint ? `lego-interp inspect --ckpt ${shellWord(checkpoint)} ${name}` : `li.inspect(model, "${name}")`;
}

function showInspection(view) {
  const dialog = document.querySelector("dialog");
  const [name, report] = [headWords(view.run, view.choice), reportOn(view.run, view.choice)];
  const lead = report ? "This report is from" : `For the tokens that ${name} promotes and the heads that it reads from, run`;
  dialog.querySelector("h2").textContent = `What ${name} does`;
  dialog.querySelector("span").textContent = lead;
  dialog.querySelector("code").textContent = inspectCommand(view, name);
  dialog.querySelector("pre").textContent = report ?? "";
  dialog.querySelector("button").onclick = () => dialog.close();
  dialog.showModal();
}
