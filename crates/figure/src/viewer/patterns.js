// Patterns of attention, as rows of queries.
/* exported indices, nearest, clamp, zeros, combined, minus, shareMoved, selected, inBlocks, roundedUp, roundedOut */
/* exported remembered */

/** The indices that a choice stands for: a number from 1, or 0 for all. */
function indices(choice, count) {
  return choice ? [choice - 1] : [...Array(count).keys()];
}

/** The index of the point or epoch that is closest to a step. */
function nearest(moments, step) {
  const distance = (index) => Math.abs(moments[index].step - step);
  return moments.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

function zeros(size) {
  return Array.from({ length: size }, () => new Float64Array(size));
}

function combined(first, second, combine) {
  return first.map((row, query) => row.map((share, key) => combine(share, second[query][key])));
}

function minus(first, second) {
  return combined(first, second, (own, other) => own - other);
}

/** The total variation distance between two patterns' rows, as a mean over queries. */
function shareMoved(first, second) {
  const ofQuery = (row) => row.reduce((sum, difference) => sum + Math.abs(difference), 0) / 2;
  return minus(first, second).reduce((sum, row) => sum + ofQuery(row), 0) / first.length;
}

/** Only the queries and keys at some positions. */
function selected(rows, kept) {
  if (kept.length === rows.length) return rows;
  return kept.map((query) => Float64Array.from(kept, (key) => rows[query][key]));
}

/** With at most so many cells to a side. A block holds its queries' mean attention to all its keys. */
function inBlocks(rows, most) {
  const size = Math.ceil(rows.length / most);
  const blocks = zeros(Math.ceil(rows.length / size));
  rows.forEach((row, query) => {
    const block = Math.floor(query / size);
    const queries = Math.min(size, rows.length - block * size);
    row.forEach((share, key) => (blocks[block][Math.floor(key / size)] += share / queries));
  });
  return blocks;
}

/** The top of a scale for some lists of shares: the largest, rounded up to one digit. */
function roundedUp(lists, least) {
  const most = (values) => values.reduce((top, value) => (value > top ? value : top), least);
  const top = most(lists.map(most));
  const unit = 10 ** Math.floor(Math.log10(top));
  return Math.min(1, Number((Math.ceil(top / unit - 1e-3) * unit).toPrecision(1)));
}

/** The end of an axis: away from 0, to two digits that can be halved. */
function roundedOut(value) {
  const unit = 2 * 10 ** (Math.floor(Math.log10(Math.abs(value))) - 1);
  return value && Math.sign(value) * Number((Math.ceil(Math.abs(value) / unit - 1e-3) * unit).toPrecision(2));
}

/** A function that keeps its last few results, by its arguments as JSON. */
function remembered(compute) {
  const results = new Map();
  return (...given) => {
    const key = JSON.stringify(given);
    const result = results.get(key) ?? compute(...given);
    results.delete(key);
    results.set(key, result);
    if (results.size > 4) results.delete(results.keys().next().value);
    return result;
  };
}
