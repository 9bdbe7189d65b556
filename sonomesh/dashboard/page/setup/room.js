// The first step: the rooms, typed or drawn, and the settings that go with them.

import { html, setChildren, svg } from "../elements.js";
import { showInstead } from "../map/map.js";
import { scene } from "../scene.js";
import { currentTab } from "../tabs.js";
import { button, field, form, hint, numberIn, numberInput, row, submit } from "./forms.js";
import { RoomFields } from "./room-fields.js";
import { change, mayChange, site } from "./site.js";
import { Step } from "./step.js";

const SHEET_M = [10, 7]; // to draw on, at least
const BEYOND_M = 2; // the sheet reaches this far past any corner, so it grows with a large room
const GRID_DIGITS = 1; // a corner falls on 10 cm, so that walls come out straight

export class RoomStep extends Step {
  #rooms = [];
  #drawn = null; // the room that takes the map's clicks
  #shown = null; // the site's settings, as the fields were last filled from them
  #hasSheet = false;

  constructor(onSaved) {
    super("room", "Room");
    this.list = html("div");
    this.height = numberInput({ placeholder: "any" });
    this.temperature = numberInput({ required: "" });
    this.indoors = html(
      "div",
      {},
      hint("Measure in metres from one floor corner, with x and y along the walls."),
      this.list,
      row(button("Add another room", () => this.#add({ outline: [] }))),
    );
    const save = async () => {
      await change(this.#changes());
      this.#draw(null);
      onSaved();
    };
    const settings = row(
      field("Talkers' height (m)", this.height),
      field("Air (°C)", this.temperature),
    );
    const advice = hint(
      "Mouths are at 1.2 m seated, and 1.6 m standing. With six or more microphones, leave the ",
      "height empty for positions in 3-D.",
    );
    const actions = row(submit("Save the room"), button("Discard", () => this.#fill()));
    this.body.append(form(save, this.indoors, settings, advice, actions));
    this.layer = this.addLayer({
      draw: (to) => this.#marks(to),
      click: (metres) => this.#addCorner(metres),
    });
    this.body.addEventListener("input", () => this.#preview());
    this.onToggle(() => this.#preview());
  }

  update() {
    const { rooms, outdoors, height, temperature_c } = site;
    const settings = JSON.stringify([rooms, height, temperature_c]);
    if (settings !== this.#shown) this.#fill();
    this.#shown = settings;
    this.indoors.hidden = outdoors;
    const isDone = rooms.length || outdoors;
    this.show({ outcome: describe(site), isDone, isAllowed: mayChange() });
  }

  #fill() {
    this.#rooms = [];
    for (const room of site.rooms.length ? site.rooms : [{}]) this.#add(room);
    this.height.value = site.height ?? "";
    this.temperature.value = site.temperature_c;
    this.#draw(null);
  }

  #add(room) {
    const onRemove = (gone) => this.#list(this.#rooms.filter((each) => each !== gone), null);
    const fields = new RoomFields(room, { onDraw: (drawn) => this.#draw(drawn), onRemove });
    this.#list([...this.#rooms, fields], fields.isDrawn ? fields : null);
  }

  #list(rooms, drawn) {
    this.#rooms = rooms;
    for (const { naming, name } of rooms) {
      naming.hidden = rooms.length === 1 && !name.value;
      naming.lastChild.hidden = rooms.length === 1;
    }
    setChildren(this.list, rooms.map(({ element }) => element));
    this.#draw(drawn);
  }

  #changes() {
    const settings = { height: numberIn(this.height), temperature_c: numberIn(this.temperature) };
    const names = this.#rooms.map(({ name }) => name.value.trim());
    if (names.length === 1 && !names[0]) return { ...settings, room: this.#rooms[0].read() };
    if (names.includes("") || new Set(names).size < names.length) {
      throw new Error("Give each room a name of its own.");
    }
    const rooms = this.#rooms.map((fields, n) => [names[n], fields.read()]);
    return { ...settings, room: Object.fromEntries(rooms) };
  }

  #draw(fields) {
    this.#drawn = fields;
    this.#preview();
  }

  #addCorner(metres) {
    const corner = metres.map((m) => Number(m.toFixed(GRID_DIGITS)));
    this.#drawn?.setOutline([...this.#drawn.outline, corner]);
    this.#preview();
  }

  /** While a room is drawn, or there is none yet, the map is a sheet that is larger than it. */
  #preview() {
    const wantsSheet = this.#drawn || !(site.rooms?.length || site.nodes?.length || site.outdoors);
    const hasSheet = Boolean(wantsSheet && this.isOpen && currentTab() === "setup");
    if (hasSheet || this.#hasSheet) showInstead(hasSheet ? this.#sheet() : null);
    this.#hasSheet = hasSheet;
    this.layer.redraw();
  }

  #sheet() {
    const corners = this.#rooms.flatMap(({ outline }) => outline);
    const along = (axis) => corners.map((corner) => corner[axis]);
    const low = [0, 1].map((axis) => Math.floor(Math.min(0, ...along(axis))) - 1);
    const high = SHEET_M.map((least, axis) =>
      Math.max(least, ...along(axis).map((m) => Math.ceil(m) + BEYOND_M)),
    );
    return { ...scene.room, low: [...low, 0], high: [...high, scene.room.high[2]], rooms: [] };
  }

  #marks(to) {
    return this.#rooms.flatMap(({ outline }) => [
      svg("polygon", { class: "sketch", points: outline.map(to.pixel).join(" ") }),
      ...outline.map((at) => svg("circle", { class: "corner", r: 3, transform: to.at(at) })),
    ]);
  }
}

function describe({ rooms, outdoors }) {
  if (outdoors) return "outdoors";
  if (rooms.length !== 1) return rooms.length ? `${rooms.length} rooms` : "not given";
  const [{ outline, ceiling_m }] = rooms;
  const span = (values) => Number((Math.max(...values) - Math.min(...values)).toFixed(2));
  const sides = [0, 1].map((axis) => span(outline.map((corner) => corner[axis])));
  return `${[...sides, ceiling_m].join(" × ")} m`;
}
