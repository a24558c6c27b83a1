"""The page's style sheet. It is a module, so that every way of installing carries it."""

STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --faint: #59636e; --rule: #dde1e6;
  --paper: #fff; --tint: #f4f6f8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6eaef; --faint: #a0aab6; --rule: #363d47; --paper: #14181d; --tint: #1e242b }
}
* { box-sizing: border-box }
body { max-width: 1240px; margin: 0 auto; padding: 8px 16px 48px; color: var(--ink);
  background: var(--paper); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 1.6em }
h2 { margin-top: 1.8em; padding-bottom: .25em; border-bottom: 2px solid var(--rule) }
h3 { margin: 1.5em 0 .5em; font-size: 1.1em }
a { color: inherit }
summary { margin: .6em 0; cursor: pointer }
small, dt, th, .note { color: var(--faint); font-weight: normal }
dl, dd, figure { margin: 0 }
.facts div { display: grid; grid-template-columns: 9em minmax(0, 1fr); gap: 1em; padding: 2px 0 }
.scores { display: flex; flex-wrap: wrap; gap: 8px; margin-top: 10px }
.scores div { padding: 6px 12px; border-radius: 6px; background: var(--tint) }
.scores dt { font-size: .85em }
.scores dd { font-weight: 600 }
.names { font: .85em/1.5 ui-monospace, monospace }
table { width: 100%; border-collapse: collapse }
th, td { padding: 7px 16px 7px 0; border-bottom: 1px solid var(--rule); text-align: left;
  vertical-align: top }
.runs td { min-width: 7em }
.samples { table-layout: fixed }
.samples th:first-child { width: 42% }
.samples p { margin: 0; white-space: pre-wrap }
.samples summary { margin: 0 }
.samples [open] bdi { display: none }
.samples [open] summary::after { content: "Show less"; color: var(--faint) }
.samples td > * + * { margin-top: 4px; padding-top: 4px; border-top: 1px dashed var(--rule) }
.charts { display: grid; gap: 20px 28px;
  grid-template-columns: repeat(auto-fill, minmax(min(330px, 100%), 1fr)) }
figure { break-inside: avoid; max-width: 520px }
figcaption { font-weight: 600 }
figure > svg { display: block; width: 100%; overflow: visible }
svg text { fill: var(--faint); font-size: 12px }
svg path, polyline { fill: none; stroke: currentColor; stroke-linejoin: round }
polygon { fill: currentColor; stroke: currentColor; fill-opacity: .12; stroke-opacity: .3;
  stroke-width: .5 }
.grid { stroke: var(--rule) }
.axis { stroke: var(--faint) }
.training polyline { stroke-width: 1.1; opacity: .8 }
.evaluation polyline { stroke-width: 2.4 }
.dot { fill: currentColor }
.training .dot { opacity: .7 }
.best, .failure { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-dasharray: none }
.swatch { width: 24px; height: 12px; margin-right: 6px }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; margin: 0; padding: 0; list-style: none;
  font-size: .85em }
.legend li { padding-left: 30px; text-indent: -30px }
@media (max-width: 680px) {
  thead { display: none }
  table, tbody, tr, td { display: block }
  tr { padding: 8px 0; border-bottom: 1px solid var(--rule) }
  td { position: relative; padding: 2px 0 2px 6.2em; border: 0 }
  td::before { content: attr(data-heading); position: absolute; left: 0; color: var(--faint) }
  .facts div { grid-template-columns: 6.2em minmax(0, 1fr); gap: 0 }
}
"""
