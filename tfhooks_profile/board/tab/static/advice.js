/** Findings, ranked by the most that each could save. */

import { blank, card, el, fill, hint, link } from "./dom.js";
import * as format from "./format.js";

function finding(
  { kind, title, evidence, change, saving_seconds: seconds, saving_share: share, layer },
  actions,
) {
  const saving =
    seconds === null
      ? "saving not measured"
      : `saves at most ${format.seconds(seconds)} (${format.percent(share)})`;
  return el(
    "li",
    { "data-kind": kind },
    el("header", {}, el("h3", {}, title), el("span", { class: "pill" }, saving)),
    el(
      "p",
      { class: "evidence" },
      evidence,
      " ",
      layer && link("Show the layer", () => actions.revealLayer(layer)),
    ),
    el("p", {}, el("strong", {}, "Try: "), change),
  );
}

export function advice(actions) {
  const body = el("div");
  const show = ({ advice: findings, nodes }) => {
    const nothing =
      nodes[0].total.seconds === null
        ? "No op times were measured in this capture, so there is little to go on. Try another capture."
        : "No common bottleneck stands out. To go further, view the flame chart by time.";
    fill(
      body,
      findings.length
        ? el(
            "ol",
            {},
            findings.map((each) => finding(each, actions)),
          )
        : blank(nothing),
      findings.length > 1 && hint("Savings can overlap, so they do not add up."),
    );
  };
  return { node: card("advice", "Where to start", null, body), show };
}
