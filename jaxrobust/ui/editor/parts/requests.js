const PATIENCE = 60_000; // Milliseconds. The first preview waits for JAX to compile.

/** The server's answer, or else `{ trouble }`, which says why there is none. */
export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(`/api/${path}`, { ...(body && post), signal: AbortSignal.timeout(PATIENCE) });
    if (response.ok) return await response.json();
    if (response.status === 403) {
      return { trouble: "The server no longer knows this browser. Open the address that it printed in another tab." };
    }
    return { trouble: `The server failed with status ${response.status}. Its terminal may say why.` };
  } catch {
    return { trouble: "The server does not answer." };
  }
}
