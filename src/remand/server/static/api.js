// Calls to the gateway. The token is kept for this tab only, and never in a cookie or an address.

export class NeedsToken extends Error {}

export const token = {
  get: () => sessionStorage.getItem("remand-token"),
  set: (value) => sessionStorage.setItem("remand-token", value),
  forget: () => sessionStorage.removeItem("remand-token"),
};

async function call(path, init = {}) {
  const headers = { "content-type": "application/json", ...init.headers };
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  const response = await fetch(`v1/${path}`, { ...init, headers }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  if (response.ok) return response.json();
  // A token that may only check gets 403, and its holder needs the chance to give another.
  const tokenRefused = response.status === 401 || (response.status === 403 && token.get());
  if (tokenRefused) throw new NeedsToken("The gateway asks for its token. Reload the page.");
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `HTTP ${response.status}`;
  throw new Error(`${message[0].toUpperCase()}${message.slice(1)}.`);
}

// A list becomes a repeated parameter, and empty values are left out.
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => value));
}

export const get = (path, values = {}) => call(`${path}?${query(values)}`);
export const post = (path, body, headers) => call(path, { method: "POST", body: JSON.stringify(body), headers });
