// Every view, in the order of the tabs. A new one is a file in this folder and a row here.
import type { Model } from "../model/model";
import { callsView } from "./calls";
import { type DiffContext, diffFunctionsView, diffLinesView } from "./diff";
import { flameView } from "./flame";
import { functionsView } from "./functions";
import { heapView } from "./heap";
import { lanesView } from "./lanes";
import { objectsView, stallsView } from "./memory";
import { mpiView } from "./mpi";
import { sourceView } from "./source";
import { summaryView } from "./summary";
import { bottomUpView, topDownView } from "./trees";

export interface Component {
  element: HTMLElement;
  /** Draws the present selection. The element is in the document by then; `isNew` if it has just been put there. */
  update(isNew?: boolean): void;
  /** What Enter does in the search box. */
  findNext?(): void;
}

export interface View<Context = Model> {
  /** Its name in the address. */
  id: string;
  title(context: Context): string;
  /** What the search box offers in it; without this there is none. */
  searches?: string;
  applies?(context: Context): boolean;
  create(context: Context): Component;
}

export const profileViews: View[] = [
  heapView,
  summaryView,
  stallsView,
  objectsView,
  sourceView,
  flameView,
  topDownView,
  bottomUpView,
  functionsView,
  callsView,
  lanesView,
  mpiView,
];

export const diffViews: View<DiffContext>[] = [diffFunctionsView, diffLinesView];
