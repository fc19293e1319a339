"""The list of models, and a connection that comes and goes."""

import re
import shutil

import pytest
from playwright.sync_api import expect
from support.builders import save_adder
from support.visiting import Site, button

from sigserve import serve


def rows(tab, name):
    return tab.get_by_role("row").filter(has=tab.get_by_role("link", name=name, exact=True))


def test_traffic_is_that_of_inferences_and_stands_beside_the_version_that_serves(site, tab):
    model = "/v1/models/rolled_back"
    site.call("GET", model)
    site.call("GET", f"{model}/metadata")
    site.call("GET", f"{model}/versions/9", 404)
    site.call("POST", f"{model}:predict", 400, json={"inputs": ["text"]})
    for _ in range(2):
        site.call("POST", f"{model}:predict", json={"inputs": [1]})
    tab.goto(f"{site.origin}/ui/")
    expect(rows(tab, "rolled_back").locator(".state .badge")).to_have_text(["Failed", "Available"])
    expect(rows(tab, "rolled_back").locator("[data-label=Answered]")).to_have_text(["", "2"])
    expect(rows(tab, "rolled_back").locator("[data-label=Failed]")).to_have_text(["", "1"])


def test_a_rollout_has_its_report_and_an_example(tab, tmp_path):
    for number in (1, 2):
        save_adder(tmp_path / f"m/{number}", number)
    with serve(tmp_path / "m", rest_port=0, grpc_port=0, rollout="shadow=100%") as server:
        site = Site(server.rest_url, 0)
        site.call("POST", "/v1/models/m:predict", json={"inputs": [40]})
        tab.goto(f"{site.origin}/ui/")
        expect(tab.get_by_role("row").filter(has_text="Answers that differ")).to_contain_text("100.0%")
        expect(rows(tab, "m").locator("[data-label=Answered]")).to_have_text(["", "1"])
        tab.get_by_text("Largest difference in y: 1").click()
        expect(tab.locator("details pre")).to_contain_text("old: [41]\nnew: [42]")
        site.call("POST", "/v2/repository/models/m/rollback")
        expect(rows(tab, "m").locator(".role")).to_have_text(["Rolled back"])


def test_failed_models_can_be_filtered_and_sorted(site, tab):
    def names():
        return [name for name in dict.fromkeys(tab.locator("tbody a").all_inner_texts()) if name != "doomed"]

    failed = ["hostile", "py_func", "rolled_back"]
    tab.goto(f"{site.origin}/ui/")
    button(tab, "State").press("Enter")
    expect(tab.get_by_role("columnheader", name="State")).to_have_attribute("aria-sort", "ascending")
    assert names()[:3] == failed
    button(tab, "State").press("Enter")
    assert set(names()[-3:]) == set(failed)
    button(tab, "Model").click()
    tab.get_by_label("Filter by state").select_option("Failed")
    assert names() == failed
    tab.get_by_role("link", name="py_func").click()
    expect(tab.locator(".finding").first).to_be_visible()
    tab.go_back()
    expect(tab.get_by_label("Filter by state")).to_have_value("Failed")
    assert names() == failed


def test_what_is_deleted_leaves_the_list(site, tab):
    tab.goto(f"{site.origin}/ui/")
    expect(rows(tab, "doomed")).to_contain_text("Failed")
    shutil.rmtree(site.root / "doomed")
    expect(rows(tab, "doomed")).to_have_count(0)
    for link in tab.locator("tbody a").all():
        site.call("GET", f"/ui/api/models{link.get_attribute('href')[1:]}/details")
    tab.goto(site.at("doomed"))
    expect(tab.get_by_text("Not on this server")).to_be_visible()


@pytest.mark.parametrize(
    ("route", "place", "drawn", "status"),
    [
        ("details", "", ".signature", None),
        ("level", "/graph", ".box", 502),
        ("node", "/graph?node=image", ".inspector h2", None),
        ("search", "/graph", "search a", None),
        ("form", "/try", "fieldset", 503),
        ("request", "/try", ".code pre", None),
    ],
)
def test_the_page_recovers_from_a_fetch_that_failed(site, tab, route, place, drawn, status):
    lost = []

    def lose(route):
        lost.append(route.request.url)
        route.fulfill(status=status, body="<h1>Bad Gateway</h1>") if status else route.abort()

    tab.route(re.compile(rf"/1/{route}\?"), lose, times=1)
    tab.goto(site.at("relations_no_tags", place))
    expect(tab.locator(drawn).first).to_be_visible()
    expect(tab.get_by_text("The server does not answer")).to_have_count(0)
    assert len(lost) == 1


def test_a_run_that_got_no_answer_is_not_repeated_unasked(site, tab):
    tab.route("**/*:predict", lambda route: route.abort(), times=1)
    tab.goto(site.at("tf2_keras", "/try"))
    button(tab, "Run").click()
    expect(tab.get_by_role("alert")).to_have_text("This request got no answer. Run it again.")
    for _ in range(2):
        tab.wait_for_event("response", lambda response: response.url.endswith("/fleet"))
    expect(tab.locator(".result")).to_have_count(0)
    button(tab, "Run").click()
    expect(tab.locator(".result")).not_to_have_count(0)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/ui/?token=secret", '"token"'),
        ("/ui/api/fleet?state=failed", '"state"'),
        ("/ui/api/models/tf2_keras/1/details?x=", '"x"'),
        ("/ui/api/models/tf2_keras/1/form?signatur=a", 'Did you mean "signature"'),
        ("/ui/api/models/tf2_keras/1/search?text=a&text=b", "Give it once"),
    ],
)
def test_no_query_parameter_is_dropped(site, path, text):
    assert text in site.call("GET", path, 400).json()["error"]


def test_a_version_whose_files_are_deleted_still_shows_what_it_serves(tab, tmp_path):
    base = save_adder(tmp_path / "adder/1", 7).parent
    with serve(base, rest_port=0, grpc_port=0, engine="tensorflow") as server:
        base.rename(tmp_path / "elsewhere")
        tab.goto(Site(server.rest_url).at("adder"))
        expect(tab.get_by_text("It answers from memory")).to_be_visible()
        tab.get_by_role("link", name="Try serving_default").press("Enter")
        button(tab, "Run").click()
        expect(tab.locator(".result pre")).to_have_text("[7.5]")


def test_the_page_says_why_requests_are_not_joined(site, tab):
    def joining(name):
        (model,) = (each for each in site.call("GET", "/status").json()["models"] if each["name"] == name)
        return model["versions"][0]["joining"]

    tab.goto(site.at("shapes"))
    expect(tab.locator(".joining", has_text="planar")).to_have_text("planar joined")
    reason = joining("shapes")["counted"]["reason"]
    expect(tab.locator(".joining", has_text="counted not")).to_have_text(f"counted not joined {reason}")
    tab.goto(f"{site.origin}/ui/")
    engine = rows(tab, "sparse_input").locator(".engine")
    expect(engine).to_contain_text("Requests are not joined.")
    expect(engine).to_contain_text(joining("sparse_input")["serving_default"]["reason"])
    expect(rows(tab, "tf2_keras")).not_to_contain_text("not joined")
