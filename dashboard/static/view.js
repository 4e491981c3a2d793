// What the user is looking at. It lives in the address after the #, so that a reload or a link keeps it.

const parameters = () => new URLSearchParams(location.hash.slice(1));

export function get(name, fallback = "") {
  return parameters().get(name) ?? fallback;
}

/** The values of a name that may be repeated. */
export function all(name) {
  return parameters().getAll(name);
}

/** The address of the present view with some changes. An empty value takes its name away. */
export function link(changes) {
  const next = parameters();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat().filter(Boolean)) next.append(name, value);
  }
  return `#${next}`;
}

/** Changes the view without a new entry in the browser's history. */
export function set(changes) {
  history.replaceState(null, "", link(changes));
  redraw();
}

export function toggle(name, value) {
  const values = all(name);
  set({ [name]: values.includes(value) ? values.filter((each) => each !== value) : [...values, value] });
}

export function redraw() {
  dispatchEvent(new Event("redraw"));
}

export const runsLink = () => link({ page: null, run: null });
export const curvesLink = () => link({ page: "curves", run: null });
export const runLink = (id) => link({ run: id });
