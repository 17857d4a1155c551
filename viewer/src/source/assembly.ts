// The machine code of one function, with the instructions of the chosen line marked.
import { NONE } from "../data";
import type { Model } from "../model/model";
import { best, groupBy, highest, memo, range } from "../model/numbers";
import { costColumn, functionLink } from "../ui/cells";
import { type Child, h, titled } from "../ui/dom";
import { Grid } from "../ui/grid";

const MAX_LOOP_MARKS = 3;

export class Assembly {
  private readonly grid: Grid<number>;
  readonly element: HTMLElement;
  private marked = new Set<number>();
  private lastSubject = "";
  private isChoosing = false;

  constructor(private readonly model: Model) {
    const { address, size, location } = model.profile.instructions;
    this.grid = new Grid({
      label: "Assembly",
      empty: "There is no assembly of this code. Recordings keep that of code with cost of its own; imported files have none.",
      classOf: (id) => `${this.marked.has(id) ? "chosen" : ""} ${address[id - 1] + size[id - 1] === address[id] ? "" : "gap"}`,
      onChoose: (id) => {
        // An instruction that was inlined from a file that is not here has no line to go to.
        if (!model.lines(model.profile.locations.file[location[id]]).length) return;
        this.isChoosing = true;
        model.store.set(model.atLocation(location[id]), "replace");
        this.isChoosing = false;
      },
    });
    this.element = this.grid.element;
    this.element.classList.add("code");
  }

  private readonly groups = memo(() => {
    const { instructions } = this.model.profile;
    const all = range(instructions.text.length);
    return { byFunction: groupBy(all, (id) => instructions.function[id]), byLocation: groupBy(all, (id) => instructions.location[id]) };
  });

  at(locations: number[]): number[] {
    return locations.flatMap((location) => this.groups().byLocation.get(location) ?? []);
  }

  ofFunction(id: number): number[] {
    return this.groups().byFunction.get(id) ?? [];
  }

  /** Shows the function that holds the hottest instruction of `locations`, or else of the function `id`. */
  show(locations: number[], id: number, isNew: boolean): void {
    const { model } = this;
    const { instructions } = model.profile;
    const { instructionSelf } = model.sums();
    this.marked = new Set(this.at(locations));
    const candidates = this.marked.size ? this.marked : [...this.at(model.locationsByFunction().get(id) ?? []), ...this.ofFunction(id)];
    const hottest = best(candidates, (each) => instructionSelf[each]);
    const rows = this.isChoosing ? this.grid.rows : this.ofFunction(instructions.function[hottest ?? NONE]);
    const depths = this.loopDepths(rows);
    const hasLines = rows.some((each) => model.hasLine(instructions.location[each]));
    const subject = `${locations} ${id}`;
    const isMoved = isNew || (subject !== this.lastSubject && !this.isChoosing);
    this.lastSubject = subject;
    this.grid.show(
      [
        {
          ...costColumn(model, "self", (each: number) => instructionSelf[each], highest(rows.map((each) => instructionSelf[each]))),
          hint: "At this instruction. The bar is against the function's hottest",
        },
        {
          title: "Address",
          hint: "In the binary. Bars mark loops",
          width: "76px",
          cell: (each) => this.addressCell(each, depths[each - rows[0]]),
        },
        { title: "Instruction", width: "minmax(240px, 1fr)", cell: (each) => this.textCell(each) },
        hasLines && { title: "Line", width: "54px", isNumber: true, cell: (each) => this.lineCell(instructions.location[each], locations) },
      ],
      rows,
      isMoved ? () => false : undefined,
    );
    if (isMoved) this.grid.reveal(rows.indexOf(hottest ?? NONE));
  }

  /** For each row, how many loops it is in. A loop goes from the target of a jump back to the last such jump. */
  private loopDepths(rows: number[]): number[] {
    const { address, target } = this.model.profile.instructions;
    const positions = new Map(rows.map((id, i) => [address[id], i]));
    const ends = new Map<number, number>();
    for (const [i, id] of rows.entries()) {
      const start = target[id] ? positions.get(target[id]) : undefined;
      if (start !== undefined && start <= i) ends.set(start, i);
    }
    const depths = new Array<number>(rows.length + 1).fill(0);
    for (const [start, end] of ends) {
      depths[start]++;
      depths[end + 1]--;
    }
    for (let i = 1; i < rows.length; i++) depths[i] += depths[i - 1];
    return depths;
  }

  private addressCell(id: number, depth: number): Child {
    return [
      h("span.faint", this.model.profile.instructions.address[id].toString(16)),
      h(
        "span.loops",
        range(Math.min(depth, MAX_LOOP_MARKS)).map(() => h("i")),
      ),
    ];
  }

  /** The line's number if it is in the file of `shown`. */
  private lineCell(location: number, shown: number[]): Child {
    const { file, line } = this.model.profile.locations;
    const isHere = !shown.length || file[location] === file[shown[0]];
    return (
      this.model.hasLine(location) && titled(h("span.faint", isHere ? String(line[location]) : "inline"), this.model.locationName(location))
    );
  }

  private textCell(id: number): Child {
    const { instructions, classes } = this.model.profile;
    const [mnemonic, ...operands] = instructions.text[id].split(" ");
    const callee = instructions.callee[id];
    const kind = classes[instructions.class[id]] + (instructions.bits[id] ? `, ${instructions.bits[id]} bits` : "");
    const name = h(instructions.bits[id] ? "span.number-token" : "span.keyword-token", mnemonic.padEnd(6));
    return titled(
      h("span", name, " ", callee === NONE ? operands.join(" ") : functionLink(this.model, callee)),
      `${instructions.text[id]}\n${kind}`,
    );
  }
}
