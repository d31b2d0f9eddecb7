// What `inspect` says of the open head: its report if the page holds one, and the command that gives it.
/* global headWords, nearest */
/* exported showInspection, reportOn */

function shellWord(word) {
  return /^[\w@%+=:,./][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function reportOn(run, head) {
  return run.reports?.[headWords(run, head)];
}

/** A frame has no weights, so the nearest snapshot is inspected. A model in memory has no name to give a command. */
function inspectCommand({ run, point }, name) {
  const saved = run.points.filter(({ snapshot }) => snapshot);
  const { checkpoint } = saved[nearest(saved, point.step)];
  return checkpoint ? `lego-interp inspect --ckpt ${shellWord(checkpoint)} ${name}` : `li.inspect(model, "${name}")`;
}

function showInspection(node, view) {
  const { run, choice, isDifference } = view;
  node.hidden = isDifference || !run.reads_text || (run.heads > 1 && !choice.head);
  if (node.hidden) return;
  const name = headWords(run, choice);
  node.querySelector("span").textContent = `To see what ${name} does, run`;
  node.querySelector("code").textContent = inspectCommand(view, name);
  const report = node.querySelector("pre");
  report.textContent = reportOn(run, choice) ?? "";
  report.hidden = !report.textContent;
}
