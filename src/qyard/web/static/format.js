// Numbers, sizes and times as the commands write them.

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export const number = (value) => numbers.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const part = (used, total) => (total ? Math.min(used / total, 1) : 0);
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return `${Math.floor((10 * bytes) / 1024 ** power) / 10}${"BKMGTP"[power]}`;
}

/** In its two largest units. */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const at = UNITS.findIndex(([, length]) => whole >= length);
  if (at < 0) return "0s";
  const [[large, length], [small, lesser] = []] = UNITS.slice(at);
  const rest = small ? Math.floor((whole % length) / lesser) : 0;
  return `${Math.floor(whole / length)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

export function clock(seconds, timeStyle = "short") {
  return new Date(1000 * seconds).toLocaleTimeString("en-GB", { timeStyle });
}

export function day(seconds) {
  return new Date(1000 * seconds).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
}

/** Without the day if that is today. */
export function moment(seconds, timeStyle) {
  const today = new Date(1000 * seconds).toDateString() === new Date().toDateString();
  return `${today ? "" : `${day(seconds)} `}${clock(seconds, timeStyle)}`;
}

/** With escapes for what would be invisible, or would turn the text around it. */
export function visible(text, kept = "") {
  const escaped = (char) =>
    kept.includes(char) ? char : `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu, escaped);
}
