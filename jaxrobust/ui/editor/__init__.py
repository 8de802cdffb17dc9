"""The scenario editor: a component in the browser, and the requests that it makes."""
