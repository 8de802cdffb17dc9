/**
 * Unsaved text, kept in the browser through reloads, crashes and a server that is down.
 *
 * Each tab writes a draft of its own and holds a lock on it, which the browser frees when the tab goes.
 * A draft that nobody holds is taken over by the next tab that opens the same version.
 */
export class Drafts {
  constructor(store) {
    this.prefix = `jaxrobust draft ${JSON.stringify(store)} `;
    this.key = this.prefix + crypto.randomUUID();
    hold(this.key);
  }

  /** Whether the browser took it. Its storage may be full or turned off. */
  keep(draft) {
    try {
      if (draft) localStorage.setItem(this.key, JSON.stringify({ ...draft, time: Date.now() }));
      else localStorage.removeItem(this.key);
      sessionStorage.setItem("jaxrobust draft", this.key);
      return true;
    } catch {
      return false;
    }
  }

  /** The drafts that no tab holds: this tab's own from before a reload, and then the newest first. */
  async abandoned() {
    const held = new Set((await navigator.locks.query()).held.map(({ name }) => name));
    try {
      const own = sessionStorage.getItem("jaxrobust draft");
      return Object.keys(localStorage)
        .filter((key) => key.startsWith(this.prefix) && !held.has(key))
        .map((key) => ({ ...JSON.parse(localStorage.getItem(key)), key }))
        .sort((a, b) => (b.key === own) - (a.key === own) || b.time - a.time);
    } catch {
      return [];
    }
  }

  /** Whether the draft is now this tab's. */
  async adopt({ key }) {
    if (!(await hold(key))) return false;
    this.key = key;
    return true;
  }
}

function hold(key) {
  return new Promise((resolve) => {
    navigator.locks.request(key, { ifAvailable: true }, (lock) => {
      resolve(Boolean(lock));
      return lock && new Promise(() => {});
    });
  });
}
