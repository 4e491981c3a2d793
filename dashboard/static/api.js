// Requests to the server, with the token from the printed address.

const TIMEOUT_MILLISECONDS = 30_000;

// The token leaves the address at once, so that no copied link or screenshot has it. It is no cookie, since a browser
// sends cookies to every port of a host, where other people's servers may listen.
const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
}

/** The server's reason for a refusal, or without one, that it cannot be reached. */
export class Failure extends Error {
  constructor(reason) {
    super(reason || "The server does not answer. Check that joyride dashboard and your SSH tunnel are running.");
    this.isRefusal = Boolean(reason);
  }
}

function unreachable() {
  throw new Failure();
}

async function request(method, path, parameters = {}) {
  const token = localStorage.getItem("token");
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(`api/${path}?${query}`, {
    method,
    headers: token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
  }).catch(unreachable);
  if (!response.ok) throw new Failure(await response.text().catch(unreachable));
  return response;
}

export const get = async (path, parameters) => (await request("GET", path, parameters)).json().catch(unreachable);
export const getFile = async (path, parameters) => (await request("GET", path, parameters)).blob().catch(unreachable);
export const post = (path, parameters) => request("POST", path, parameters);
