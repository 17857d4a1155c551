import "./style/base.css";
import "./style/views.css";
import { type Page, pageUnpack } from "./data";
import { Model } from "./model/model";
import { Store } from "./store";
import { h } from "./ui/dom";
import { filterControls, measureControls } from "./ui/filters";
import { shellMount } from "./ui/shell";
import { Timeline } from "./ui/timeline";
import { diffBanner } from "./views/diff";
import { diffViews, profileViews } from "./views/registry";

function pageMount(page: Page): void {
  const store = new Store();
  if ("diff" in page) {
    const { diff } = page;
    shellMount(store, { diff, store }, diffViews, { title: `${diff.old.path} → ${diff.new.path}`, banner: diffBanner(diff) });
    return;
  }
  const model = new Model(page.profile, store);
  shellMount(store, model, profileViews, {
    title: page.profile.command || page.profile.kind,
    settings: measureControls(model),
    banner: model.sampled && new Timeline(model, model.sampled),
    filters: filterControls(model),
  });
}

pageUnpack(document.getElementById("data")?.textContent ?? "")
  .then(pageMount)
  .catch((cause: unknown) => {
    const advice = "The file may be cut short, or the browser older than Chrome 80, Firefox 113 or Safari 16.4.";
    document.body.append(h("p.notice.alert", `This page cannot be shown (${String(cause)}). ${advice}`));
    console.error(cause);
  });
