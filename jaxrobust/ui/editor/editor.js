import { CodeBox, Drafts, Previews, ask } from "jaxrobust-editor";

const PAUSE = 400; // Milliseconds without typing before the text is checked.
const POLL = 3000; // Milliseconds between looks for a newer version.
const EXAMPLES = `gravity: \${uniform: 8.8, 9.8}
masspole: \${log_uniform: 0.05, 0.5}
length: \${truncated_gaussian: 0.5, 0.1, 0.2, 1}
start:
  theta: \${gaussian: 0, 0.05}
disturbances:
  ActionDelay:
    steps: \${discrete: 0, 4}
notes:
  surface: \${categorical: [wood, ice], [3, 1]}
  wet: \${bernoulli: 0.2}`;

/** The fields of a saved version, with the line ends that the browser gives them. */
const fieldsOf = (saved) => ({
  name: saved?.name ?? "",
  description: saved?.description.replace(/\r\n?/g, "\n") ?? "",
  yaml: saved?.yaml.replace(/\r\n?/g, "\n") ?? "",
});
const differ = (a, b) => ["name", "description", "yaml"].some((key) => a[key] !== b[key]);

export default {
  props: { store: String, opened: Object, draws: Number },
  components: { Previews },
  template: `
    <div class="flex flex-col flex-nowrap gap-4">
      <div class="flex items-center gap-x-4 gap-y-2">
        <div class="text-2xl font-medium" role="heading" aria-level="1">{{ saved?.id ?? "New scenario" }}</div>
        <template v-if="saved">
          <q-btn-dropdown label="Versions" outline dense auto-close color="primary" class="pl-3">
            <q-list>
              <q-item v-for="each in versions" :href="each.address" class="items-center">
                Version {{ each.version }}, {{ each.time }}
              </q-item>
            </q-list>
          </q-btn-dropdown>
          <div class="text-gray-600">Written {{ saved.time }}</div>
        </template>
      </div>
      <q-input v-if="!saved" v-model="form.name" label="Name" outlined dense autofocus hide-bottom-space
        :error="Boolean(nameFault)" :error-message="nameFault" @keydown.enter="$event.isComposing || save()" />
      <q-input v-model="form.description" label="Description" outlined dense autogrow />
      <div class="grid md:grid-cols-2 gap-6 items-start">
        <div class="flex flex-col flex-nowrap gap-2 min-w-0">
          <div class="flex justify-between items-baseline text-gray-600">
            YAML <span class="note">Ctrl-S saves. Ctrl-] and Ctrl-[ indent.</span>
          </div>
          <div ref="code" class="code"></div>
          <div class="flex items-center gap-x-3 gap-y-1">
            <q-btn color="primary" :label="saved ? 'Save as a new version' : 'Add scenario'" @click="save" />
            <q-btn v-if="changed" flat color="primary" label="Discard changes" @click="discard" />
            <div role="status" class="text-gray-600">{{ status }}</div>
          </div>
          <div v-for="each in new Set([fault?.text, saveFault].filter(Boolean))" role="alert" class="fault">{{ each }}</div>
          <div v-if="trouble" role="alert" class="notice">{{ trouble }}</div>
          <div v-if="changed && !isKept" role="alert" class="notice">
            This browser cannot keep a draft, so save before you leave.
          </div>
          <div v-if="newer" class="notice">
            <a :href="newer.address" class="nicegui-link">The newest version is {{ newer.version }}.</a>
            Saving here adds another, and does not merge the two.
          </div>
          <div v-if="overtaken" class="notice">
            Version {{ overtaken }} was saved while you edited. Both are kept, and not merged.
          </div>
          <div v-for="each in otherDrafts" class="notice">
            You also have <a :href="each.address" class="nicegui-link">unsaved changes to version {{ each.version }}</a>.
          </div>
          <q-expansion-item label="Examples" dense :default-opened="!opened?.yaml">
            <div class="snippet">{{ examples }}</div>
          </q-expansion-item>
        </div>
        <Previews :histograms="histograms" :draws="draws" :class="{ 'opacity-30': fault }" />
      </div>
      <template v-if="saved">
        <div class="text-lg font-medium" role="heading" aria-level="2">To run it</div>
        <div class="snippet">{{ saved.usage }}</div>
      </template>
    </div>`,

  data() {
    return {
      saved: this.opened, // The version that the fields started from, if any.
      versions: this.opened?.versions ?? [],
      form: fieldsOf(this.opened),
      histograms: null,
      fault: null, // In the YAML.
      nameFault: "",
      saveFault: "", // Any other reason for which the store refused.
      trouble: "", // With the connection.
      outcome: "", // Of the last action, until the next edit.
      overtaken: null,
      otherDrafts: [],
      saves: 0, // On their way.
      isKept: true,
      examples: EXAMPLES,
    };
  },

  computed: {
    changed: ({ form, saved }) => differ(form, fieldsOf(saved)),
    newer: ({ versions, saved }) => (saved && versions[0]?.version > saved.version ? versions[0] : null),
    status({ saves, outcome, changed, isKept }) {
      if (saves) return "Saving…";
      return outcome || (!changed ? "" : isKept ? "Unsaved. A draft is kept in this browser." : "Unsaved.");
    },
  },

  watch: {
    form: {
      deep: true,
      flush: "sync",
      handler() {
        this.outcome = this.saveFault = "";
        this.keepDraft();
      },
    },
    "form.name"() {
      this.nameFault = "";
    },
    "form.yaml"() {
      clearTimeout(this.pause);
      this.pause = setTimeout(this.check, PAUSE);
    },
    fault(fault) {
      this.code.mark(fault?.line);
    },
  },

  mounted() {
    this.drafts = new Drafts(this.store);
    this.code = new CodeBox(this.$refs.code, this.form.yaml, (yaml) => (this.form.yaml = yaml));
    this.queue = this.restoreDraft().then(() => void this.check());
    // NiceGUI opens its socket once its children are mounted, and would reload the page under the user's hands.
    this.$nextTick(() => window.socket.off().on("connect", () => window.socket.disconnect()));
    setInterval(() => document.hidden || this.poll(), POLL);
    addEventListener("focus", this.poll);
    addEventListener("beforeunload", (event) => this.changed && event.preventDefault());
    addEventListener("keydown", (event) => {
      const isS = /^[a-z]$/i.test(event.key) ? event.key.toLowerCase() === "s" : event.code === "KeyS";
      if (!isS || !(event.ctrlKey || event.metaKey) || event.altKey || event.shiftKey) return;
      event.preventDefault();
      if (!event.repeat) this.save();
    });
  },

  methods: {
    /** Also notes whether the server is there. */
    async ask(path, body) {
      const answer = await ask(path, body);
      this.trouble = answer.trouble ?? "";
      return answer;
    },

    /** One check runs at a time, since each may have JAX compile. */
    async check() {
      const { yaml } = this.form;
      if (this.isChecking || yaml === this.checked) return;
      this.isChecking = true;
      const answer = await this.ask("preview", { yaml });
      this.isChecking = false;
      if (yaml !== this.form.yaml) return this.check();
      if (answer.trouble) return;
      this.checked = yaml;
      this.fault = answer.fault ?? null;
      this.histograms = answer.histograms ?? this.histograms ?? [];
    },

    async poll() {
      if (this.isPolling) return;
      this.isPolling = true;
      const wasCutOff = this.trouble;
      const { versions } = await this.ask(`versions?${new URLSearchParams({ name: this.saved?.name ?? "" })}`);
      this.isPolling = false;
      // While a save is on its way, the newer version may be this tab's own.
      if (versions?.length > this.versions.length && !this.saves) this.versions = versions;
      if (versions && wasCutOff) this.check();
    },

    /** Saves go one after another, so that the last text asked for is the newest version. */
    save() {
      const form = { ...this.form };
      this.saves++;
      this.queue = this.queue.catch(console.error).then(() => this.send(form)).finally(() => this.saves--);
    },

    async send(form) {
      const before = this.saved;
      if (before) form.name = before.name;
      if (before && !this.newer && !differ(form, fieldsOf(before))) {
        if (!this.changed) this.outcome = "Nothing has changed.";
        return;
      }
      const { saved, fault } = await this.ask("save", { ...form, new: !before });
      if (!saved) return this.refused(form, fault);
      const isOvertaken = before && saved.version - 1 > Math.max(before.version, this.newestAtStart ?? 0);
      this.overtaken = isOvertaken ? saved.version - 1 : null;
      Object.assign(this, { saved, versions: saved.versions, nameFault: "", saveFault: "" });
      this.form.name = saved.name;
      history.replaceState(null, "", saved.address);
      this.keepDraft();
      // Whatever was typed in the meantime is not in the store.
      this.outcome = this.changed ? "" : `Saved as ${saved.id}.`;
    },

    refused(form, fault) {
      this.outcome = "Not saved.";
      if (!fault || differ(form, this.form)) return;
      if (fault.ofName && !this.saved) this.nameFault = fault.text;
      else if (!fault.line) this.saveFault = fault.text;
      else {
        this.fault = fault;
        this.checked = form.yaml;
        this.code.reveal(fault.line);
      }
    },

    discard() {
      this.fill(fieldsOf(this.saved));
      this.outcome = "Discarded. Ctrl-Z in the YAML brings it back.";
    },

    fill({ name, description, yaml }) {
      Object.assign(this.form, { name, description });
      this.code.text = yaml;
    },

    keepDraft() {
      const { address = "/new", version = null, name: of = null } = this.saved ?? {};
      this.isKept = this.drafts.keep(this.changed && { ...this.form, of, version, address });
      // A reload must open the version that the draft belongs to, even if there is a newer one by then.
      if (this.changed && location.pathname !== address) history.replaceState(null, "", address);
    },

    async restoreDraft() {
      this.newestAtStart = this.versions[0]?.version;
      const drafts = (await this.drafts.abandoned()).filter(({ of }) => of === (this.saved?.name ?? null));
      const own = drafts.find(({ version }) => version === (this.saved?.version ?? null));
      this.otherDrafts = this.saved ? drafts.filter((draft) => draft.version !== this.saved.version) : [];
      if (!own || this.changed || !(await this.drafts.adopt(own))) return;
      this.fill(own);
      if (this.changed) this.outcome = "Your unsaved draft was restored.";
    },
  },
};
