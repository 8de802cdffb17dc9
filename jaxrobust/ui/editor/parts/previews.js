const PER_PAGE = 8;

const Histogram = {
  props: ["name", "shares", "choices", "edges", "ticks", "log"],
  template: `
    <figure>
      <figcaption>{{ name }}<span v-if="log" class="note"> (log axis)</span></figcaption>
      <div v-if="choices" class="bars">
        <template v-for="(choice, i) in choices">
          <span>{{ choice }}</span>
          <div class="bar" :style="{ width: 100 * shares[i] / highest + '%' }"></div>
          <span class="text-right">{{ percent(shares[i]) }}</span>
        </template>
      </div>
      <div v-else class="plot">
        <svg viewBox="0 0 1 1" preserveAspectRatio="none"><path :d="outline" /></svg>
        <span class="share" style="top: 0">{{ percent(top) }}</span>
        <span class="share" style="top: 100%">0%</span>
        <span v-for="[place, label] in ticks" class="tick" :style="{ left: 100 * place + '%' }">{{ label }}</span>
      </div>
    </figure>`,
  computed: {
    highest: ({ shares }) => Math.max(...shares),
    top: ({ highest }) => Math.ceil(highest * 20) / 20,
    outline: ({ shares, edges, top }) =>
      `M0 1${shares.map((share, i) => `V${1 - share / top}H${edges[i + 1]}`).join("")}V1Z`,
  },
  methods: { percent: (share) => `${Number((100 * share).toPrecision(2))}%` },
};

/** The page that is open stays open as the text changes. */
export const Previews = {
  props: ["histograms", "draws"],
  components: { Histogram },
  data: () => ({ wanted: 1 }),
  template: `
    <div class="flex flex-col flex-nowrap gap-2 min-w-0">
      <q-spinner v-if="!histograms" size="lg" color="primary" />
      <template v-else>
        <div class="text-gray-600">{{ caption }}</div>
        <q-pagination v-if="pages > 1" :model-value="page" @update:model-value="wanted = $event" :max="pages" :max-pages="7" />
        <div class="previews"><Histogram v-for="each in shown" :key="each.name" v-bind="each" /></div>
      </template>
    </div>`,
  computed: {
    caption: ({ histograms, draws }) =>
      histograms.length ? `Shares of ${draws.toLocaleString("en")} draws` : "Each distribution gets a histogram here.",
    pages: ({ histograms }) => Math.max(Math.ceil(histograms.length / PER_PAGE), 1),
    page: ({ wanted, pages }) => Math.min(wanted, pages),
    shown: ({ histograms, page }) => histograms.slice((page - 1) * PER_PAGE, page * PER_PAGE),
  },
};
