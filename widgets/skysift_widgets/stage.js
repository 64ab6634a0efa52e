// The browser's half of a viewer. `loadBokeh` is defined above this text by stage.py.

// A copy of BokehJS of our own, so that other plots on the page may use any version.
function bokeh() {
  const page = (window.skysift ??= { libraries: {}, stages: [] })
  if (!page.libraries[BOKEH_VERSION]) {
    const Bokeh = (page.libraries[BOKEH_VERSION] = loadBokeh.call({}))
    // Our figures take no styles from CSS, and looking for them is a third of each repaint.
    Bokeh.require("core/visuals/visual").VisualProperties.prototype._get_css_value = () => ""
  }
  return page.libraries[BOKEH_VERSION]
}

// Draws a Bokeh document in `element`, and wires what needs no Python. `tell` hears the rest.
async function mount(element, scene, tell) {
  const Bokeh = bokeh()
  const doc = Bokeh.require("document").Document.from_json(scene)
  const views = await Bokeh.require("embed/standalone").add_document_standalone(doc, element)
  const named = (name) => [...doc.all_models].filter((model) => model.name === name)
  const panels = named("panel"), [strip] = named("strip"), [table] = named("table")
  const { x_range: x, y_range: y } = panels[0]
  const view = () => [x.start, x.end, y.start, y.end]
  const look = ([left, right, bottom, top]) => {
    x.setv({ start: left, end: right })
    y.setv({ start: bottom, end: top })
  }
  const centre = (cx, cy, zoom = 1) => {
    const dx = (zoom * (x.end - x.start)) / 2, dy = (zoom * (y.end - y.start)) / 2
    look([cx - dx, cx + dx, cy - dy, cy + dy])
  }

  // The view's box on the strip; on a full circle, again one turn to each side.
  const locate = () => {
    if (!strip) return
    const { start, end } = strip.x_range, turn = end - start
    const shifts = Math.abs(turn - 360) < 1e-9 ? [-1, 0, 1] : [0]
    const turns = shifts.length > 1 ? Math.floor((x.start - start) / turn) : 0
    const clamp = (value) => Math.min(Math.max(value, strip.y_range.start), strip.y_range.end)
    const sides = [x.start, x.end, x.end, x.start, x.start]
    named("where")[0].data = {
      xs: shifts.map((shift) => sides.map((side) => side + (shift - turns) * turn)),
      ys: shifts.map(() => [y.start, y.start, y.end, y.end, y.start].map(clamp)),
    }
  }

  // One gesture changes both ranges; report it once.
  let moving = false
  const moved = () => {
    if (moving) return
    moving = true
    queueMicrotask(() => {
      moving = false
      tell({ kind: "view", view: view() })
      locate()
    })
  }
  x.change.connect(moved)
  y.change.connect(moved)
  locate()
  strip?.on_event("tap", (event) => centre(event.x, strip.y_range.start / 2 + strip.y_range.end / 2))
  for (const panel of panels) {
    views.get_one(panel).canvas_view.events_el.style.outline = "none"
    // Tools move every range of a plot, but captions and colour bars have to stay.
    for (const ranges of [panel.extra_x_ranges, panel.extra_y_ranges]) {
      const range = ranges.screen ?? ranges.get("screen"), { start, end } = range
      range.change.connect(() => range.setv({ start, end }, { silent: true }))
    }
    const report = (kind) => ({ x: px, y: py }) => {
      if (px >= x.start && px <= x.end && py >= y.start && py <= y.end) tell({ kind, x: px, y: py })
    }
    panel.on_event("mousemove", report("hover"))
    panel.on_event("tap", report("tap"))
  }
  const stage = { element, doc, views, named, panels, table, view, look, centre }
  window.skysift.stages.push(stage)
  stage.remove = () => {
    window.skysift.stages = window.skysift.stages.filter((other) => other !== stage)
    doc.clear()
  }
  return stage
}

// In a report there is no kernel: the scene holds the whole map, reduced.
async function showReport(element, scene) {
  const stage = await mount(element.querySelector(".skysift-figures"), scene, () => {})
  element.querySelector("img").remove()
  element.querySelector("p").hidden = false
  const source = stage.table?.source
  source?.selected.properties.indices.change.connect(() => {
    const [row] = source.selected.indices, [left, right] = stage.view()
    const [cx, cy, span] = ["_x", "_y", "_span"].map((name) => source.get_array(name)[row])
    if (Number.isFinite(cx + cy + span)) stage.centre(cx, cy, span / (right - left))
  })
}

// One request is with the kernel at a time, and a newer view or cursor replaces a waiting one, so
// a fast drag never builds a backlog.
function renderLive({ model, el }) {
  const readout = el.appendChild(document.createElement("div"))
  const figures = el.appendChild(document.createElement("div"))
  readout.className = "skysift-readout"
  el.classList.add("skysift-stage")
  el.tabIndex = 0
  el.dataset.lmSuppressShortcuts = "true"
  let stage, applying = false, busy = null, waiting = []

  const next = () => {
    clearTimeout(busy)
    busy = null
    if (!waiting.length) return
    busy = setTimeout(() => {
      readout.textContent = "Waiting for the kernel. If it was restarted, run this cell again."
      busy = null
    }, 5000)
    model.send(waiting.shift())
  }
  const tell = (request) => {
    if (["view", "hover"].includes(request.kind))
      waiting = waiting.filter((other) => other.kind !== request.kind)
    waiting.push(request)
    if (busy === null) next()
  }

  const start = async (scene) => {
    stage?.remove()
    stage = await mount(figures, JSON.parse(scene), tell)
    const { table } = stage
    if (!table) return
    const rows = stage.views.get_one(table)
    const choose = () => {
      const [at] = table.source.selected.indices
      if (!applying && at !== undefined) tell({ kind: "row", row: table.source.get_array("_row")[at] })
    }
    table.source.selected.properties.indices.change.connect(choose)
    // A click on the selected row changes nothing in the table, but should still lead to it.
    const again = (event) => event.composedPath()[0].closest?.(".slick-cell.selected") && choose()
    rows.el.addEventListener("click", again, { capture: true })
    // Bokeh redraws a table only when the number of its rows changes.
    table.source.properties.data.change.connect(() => rows.updateGrid())
    // The table holds one page, so the kernel does the sorting. Bokeh has no event for a sort;
    // this is what it calls after one.
    table.update_sort_columns = ([first]) => {
      rows.data.sort = () => {}
      rows.updateGrid()
      if (first) tell({ kind: "sort", name: first.sortCol.field, ascending: first.sortAsc })
    }
  }

  const apply = async (message, buffers) => {
    if (message.scene) await start(message.scene)
    applying = true
    try {
      if (message.patch) {
        const bytes = buffers.map((b) => b.buffer.slice(b.byteOffset, b.byteOffset + b.byteLength))
        const ids = new Map(message.ids.map((id, k) => [id, bytes[k]]))
        stage.doc.apply_json_patch(JSON.parse(message.patch), ids)
      }
      if (message.top) stage.views.get_one(stage.table).grid.scrollRowToTop(0)
      if (message.view) stage.look(message.view)
      if (message.text !== undefined) {
        readout.textContent = message.text
        readout.classList.toggle("skysift-error", Boolean(message.error))
      }
    } finally {
      applying = false
      if (message.reply) next()
    }
  }
  let queue = start(model.get("scene"))
  const receive = (message, buffers) => {
    queue = queue.then(() => apply(message, buffers)).catch(console.error)
  }
  model.on("msg:custom", receive)
  tell({ kind: "open" })

  el.addEventListener("pointerdown", () => el.focus({ preventScroll: true }))
  el.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !model.get("shortcuts").includes(event.key)) return
    event.preventDefault()
    event.stopPropagation()
    if (!event.repeat) tell({ kind: "key", key: event.key })
  })
  return () => {
    model.off("msg:custom", receive)
    clearTimeout(busy)
    stage?.remove()
  }
}
