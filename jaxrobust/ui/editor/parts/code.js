import * as CM from "nicegui-codemirror";

const blame = CM.StateEffect.define();
const faultyLine = CM.StateField.define({
  create: () => CM.Decoration.none,
  update(marks, { changes, effects, newDoc }) {
    const effect = effects.find((each) => each.is(blame));
    if (!effect) return marks.map(changes);
    if (!effect.value) return CM.Decoration.none;
    return CM.Decoration.set(CM.Decoration.line({ class: "faulty" }).range(startOf(newDoc, effect.value)));
  },
  provide: (field) => CM.EditorView.decorations.from(field),
});

const startOf = (doc, line) => doc.line(Math.min(line, doc.lines)).from;

/** CodeMirror for YAML. Tab is not bound, so it moves the focus on as in any other field. */
export class CodeBox {
  constructor(parent, doc, onChange) {
    const language = new CM.Compartment();
    const extensions = [
      CM.basicSetup,
      CM.themes.githubLight,
      CM.indentUnit.of("  "),
      CM.EditorView.lineWrapping,
      CM.EditorView.contentAttributes.of({ "aria-label": "YAML" }),
      CM.EditorView.updateListener.of((update) => update.docChanged && onChange(this.text)),
      language.of([]),
      faultyLine,
    ];
    this.view = new CM.EditorView({ parent, doc, extensions });
    const yaml = CM.languages.find(({ name }) => name === "YAML");
    yaml.load().then((support) => this.view.dispatch({ effects: language.reconfigure(support) }));
  }

  get text() {
    return this.view.state.doc.toString();
  }

  /** Undo brings the earlier text back. */
  set text(insert) {
    const changes = { from: 0, to: this.view.state.doc.length, insert };
    this.view.dispatch({ changes, annotations: CM.isolateHistory.of("full") });
  }

  mark(line) {
    this.view.dispatch({ effects: blame.of(line) });
  }

  reveal(line) {
    this.view.dispatch({ effects: CM.EditorView.scrollIntoView(startOf(this.view.state.doc, line)) });
  }
}
