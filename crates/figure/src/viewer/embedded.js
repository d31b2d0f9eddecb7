// The data that a page holds.
/* exported DATA, COLORS, unpack */

const DATA = JSON.parse(document.getElementById("data").textContent);
const COLORS = DATA.colors;

const MISSING = 65535;

/** Reads packed shares where they lie, since a page may hold far more than is ever shown. */
function unpack(text, first, count) {
  const group = Math.floor((2 * first) / 3);
  const bytes = atob(text.slice(4 * group, 4 * Math.ceil((2 * (first + count)) / 3)));
  const shares = new Float64Array(count);
  for (let index = 0, at = 2 * first - 3 * group; index < count; index++, at += 2) {
    const packed = bytes.charCodeAt(at) | (bytes.charCodeAt(at + 1) << 8);
    shares[index] = packed === MISSING ? NaN : packed / (MISSING - 1);
  }
  return shares;
}
