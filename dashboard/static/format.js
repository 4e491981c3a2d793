// Numbers, times and names as people read them.

const MISSING = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** Steps and other counts: 950, 12.3k, 10M. */
export function count(value) {
  return value == null ? MISSING : compact.format(value).replace("K", "k");
}

export function number(value) {
  if (value == null) return MISSING;
  const size = Math.abs(value);
  if (size >= 1e7 || (size > 0 && size < 1e-3)) return Number(value.toPrecision(3)).toExponential();
  return (size >= 100 ? whole : precise).format(value);
}

export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export function duration(seconds) {
  if (seconds == null) return MISSING;
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.round(minutes / 60 / 24)} days`;
}

export function plural(amount, noun) {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

/** `not_learning` becomes "Not learning". */
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/** Orders names as people do, also the numbers in them: 2 before 10, and 1e-05 before 0.001. */
export function compareNames(first, second) {
  const [a, b] = [first, second].map((name) => name.split(/((?<==)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\d+)/));
  for (let index = 0; index < Math.min(a.length, b.length); index++) {
    const order = index % 2 ? a[index] - b[index] : a[index].localeCompare(b[index]);
    if (order) return order;
  }
  return a.length - b.length;
}
