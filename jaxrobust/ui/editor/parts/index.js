export { CodeBox } from "./code.js";
export { Drafts } from "./drafts.js";
export { Previews } from "./previews.js";
export { ask } from "./requests.js";
