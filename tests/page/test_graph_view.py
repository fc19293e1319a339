"""The graph under the keyboard, and what it remembers and marks."""

import re

import pytest
from playwright.sync_api import expect
from support.builders import save_functions
from support.visiting import box, button, shown

from sigserve import Overrides, show
from sigserve.page.model_details import ModelDetails
from sigserve.protos.core import GraphDef
from sigserve.transports.listening import PageSettings


def expect_trail(tab, *labels):
    expect(tab.locator(".trail > *")).to_have_text(list(labels))


def test_the_focus_goes_where_a_link_leads(site, tab):
    selected, title = tab.locator(".box.selected"), tab.locator(".box.selected title")
    tab.goto(site.at("relations_no_tags"))
    tab.get_by_role("link", name="image:0").press("Enter")
    expect(selected).to_be_focused()
    tab.locator(".inspector").get_by_role("link", name="conv2d_1/convolution", exact=True).press("Enter")
    expect(title).to_have_text("conv2d_1/convolution")
    expect(selected).to_be_focused()
    tab.locator(".trail").get_by_role("link", name="Graph").press("Enter")
    expect_trail(tab, "Graph")
    expect(box(tab, "conv2d_1")).to_be_focused()
    tab.get_by_label("Every node").press("Space")
    expect(tab).to_have_url(re.compile("all=1"))
    expect(tab.locator(".canvas")).not_to_have_attribute("aria-busy", "true")
    expect(tab.get_by_label("Every node")).to_be_focused()


def test_escape_returns_to_the_group_just_left(site, tab):
    tab.goto(site.at("relations_no_tags", "/graph"))
    label = tab.locator(".box.group").last.get_attribute("aria-label")
    tab.locator(".box.group").last.press("Enter")
    expect(tab.locator(".trail > *")).to_have_count(2)
    tab.keyboard.press("Escape")
    expect_trail(tab, "Graph")
    expect(tab.locator(":focus")).to_have_attribute("aria-label", label)
    expect(tab.locator(":focus")).to_be_in_viewport()


def test_escape_returns_to_the_call_that_was_opened(tf, tab, tmp_path):
    shared = tf.function(lambda x: tf.tanh(x), autograph=False)
    save_functions(tmp_path / "twice", serving_default=(lambda x: shared(shared(x) + 1), tf.TensorSpec([1])))
    with shown(tmp_path / "twice") as address:
        tab.goto(f"{address}/graph")
        tab.locator(".box.call").press("Enter")
        expect(tab.locator(".box.call")).to_have_count(2)
        for label in ("PartitionedCall_1", "PartitionedCall"):
            box(tab, label).press("Enter")
            expect(box(tab, "Tanh")).to_be_visible()
            tab.keyboard.press("Escape")
            expect(box(tab, label)).to_be_focused()


def test_search_is_one_key_away_and_arrows_reach_every_box(site, tab):
    search, boxes = tab.get_by_label("Find a node"), tab.locator(".box")
    tab.goto(site.at("relations_no_tags", "/graph"))
    boxes.first.focus()
    for _ in range(boxes.count() - 1):
        tab.keyboard.press("ArrowRight")
    expect(boxes.last).to_be_focused()
    boxes.first.focus()
    tab.keyboard.press("Tab")
    expect(search).to_be_focused()
    tab.keyboard.press("Shift+Tab")
    expect(boxes.first).to_be_focused()
    tab.keyboard.type("/conv2d_1/convolution")
    expect(search).to_have_value("conv2d_1/convolution")
    tab.keyboard.press("Enter")
    expect(tab.locator(".box.selected")).to_be_focused()


def test_chosen_tensors_outlast_a_reload(site, tab):
    tab.goto(site.at("py_func", "/graph?node=probs"))
    button(tab, "Use as output").click()
    expect(tab.locator(".fix pre")).to_contain_text("probs=probs:0")
    tab.reload()
    expect(tab.locator(".fix pre")).to_contain_text("probs=probs:0")
    expect(button(tab, "Use as output")).to_have_attribute("aria-pressed", "true")
    button(tab, "Remove probs:0").press("Enter")
    expect(tab.locator(".fix")).to_be_focused()
    tab.reload()
    expect(tab.locator(".fix")).to_contain_text("Use a layer, or a tensor")


def chain(folder, ops, **fields):
    graph = GraphDef()
    graph.node.add(name="n0", op="Placeholder", attr={"dtype": {"type": 1}})
    for number, op in enumerate(ops, 1):
        own = {name: value(number) for name, value in fields.items()}
        graph.node.add(name=f"n{number}", op=op, input=[f"n{number - 1}"], **own)
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    return folder / "graph.pb"


def pooling(_):
    window = {"list": {"i": [1, 1, 2, 2]}}
    layout = {"data_format": {"s": b"NCHW"}, "padding": {"s": b"SAME"}}
    return {"T": {"type": 1}, "ksize": window, "strides": window, **layout}


@pytest.mark.parametrize(
    ("ops", "fields"),
    [
        ([f"Unknown{number}" for number in range(13)], {}),
        (
            ["Relu"] * 9,
            {"device": lambda number: f"/device:GPU:{number}", "attr": lambda _: {"T": {"type": 1}}},
        ),
    ],
)
def test_ops_and_devices_that_a_cause_only_counts_are_marked(tmp_path, ops, fields):
    details = ModelDetails("m", 1, chain(tmp_path, ops, **fields), Overrides(), PageSettings(show), None)
    assert any("and 5 more" in finding.cause for finding in details.diagnosis.findings)
    marked = {hit["node"] for hit in details.levels.search("")["nodes"]}
    assert marked == {f"n{number + 1}" for number in range(len(ops))}


def test_nodes_that_a_cause_only_counts_are_marked(tab, tmp_path):
    with shown(chain(tmp_path, ["MaxPool"] * 8, attr=pooling)) as address:
        tab.goto(f"{address}/graph?node=n8")
        expect(tab.locator(".inspector .finding")).to_contain_text("and 5 more")
        expect(tab.locator("search h3")).to_have_text("8 faulty nodes")
        expect(tab.locator(".box.selected")).to_have_class(re.compile("fault"))


def test_a_layer_inside_a_function_is_listed_and_can_be_chosen(site, tab):
    tab.goto(site.at("tf2_keras", "/graph"))
    layers = tab.get_by_role("region", name="Layers")
    layers.get_by_role("group", name="flatten", exact=True).get_by_text("Use as output").click()
    expect(tab.locator(".fix .command")).to_contain_text("--output-tensor flatten=flatten")
