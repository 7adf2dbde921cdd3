"""Each feature through each interface, on an input and on ten times as much: `python -m tests.speed.interfaces`."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.table import Table
from sqlalchemy import func, select

from lcabench import evaluate, export_model, load_model
from lcabench.benchmark.data import datasets, preparation
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.training import pipeline
from lcabench.benchmark.training.recipes import get_recipe
from lcabench.server.db.entries import Evaluation, Job
from lcabench.server.entries import evaluations
from lcabench.server.service import Service
from lcabench.server.settings import Settings
from tests.backends import eventually
from tests.media import write_image, write_video
from tests.serving import API, Served, client_for, entry, submit
from tests.speed.service import seconds_of

RESNET = references.FOLDER / "resnet18.safetensors"
ROBUST_RESNET = references.FOLDER / "resnet18-at-0.5.safetensors"  # it leaves every attack something to do
PAGE_PATIENCE_MS = 1_200_000


class Timings:
    def __init__(self, served):
        self.served, self.table = served, Table("Feature", "Interface", "Input", "Small", "Large", "Ratio")

    def add(self, feature, interface, inputs, call):
        """`inputs` maps a description to each of one or two arguments for `call`."""
        self.record(feature, interface, {title: seconds_of(partial(call, each)) for title, each in inputs.items()})

    def record(self, feature, interface, timed):
        small, *large = timed.values()
        growth = [text for seconds in large for text in (f"{seconds:.2f} s", f"{seconds / small:.1f}x")]
        self.table.add_row(feature, interface, ", ".join(timed), f"{small:.2f} s", *growth)

    def command(self, *arguments, accept=(0,)):
        finished = self.served.run(*arguments)
        assert finished.returncode in accept, finished.stderr

    def get(self, path):
        self.served.http.get(path).raise_for_status()

    def in_its_home(self):
        """Lets this process see the service's tracks and database, and keeps the user's own cache out of it."""
        return patch.dict(os.environ, LCABENCH_HOME=self.served.environment["LCABENCH_HOME"])


def starting(timings):
    timings.add("Help", "command", {"": None}, lambda _: timings.command("--help"))
    timings.add(
        "Import", "Python", {"": None}, lambda _: subprocess.check_call([sys.executable, "-c", "import lcabench"])
    )
    timings.add("First start, with the references", "command", {"": None}, lambda _: timings.served.start())


def adding_data(timings, folder):
    pictures, random = datasets.load(CIFAR10).images.transpose(0, 2, 3, 1), np.random.default_rng(0)
    for count in (100, 1000):
        for number, split in np.ndindex(count, 2):
            path = folder / f"images{count}" / ("train", "test")[split] / str(number % 5) / f"{number}.jpg"
            write_image(path, pictures[2 * number + split].repeat(5, 0).repeat(7, 1))
    for count in (4, 40):
        for number in range(count):
            frames = random.integers(256, size=(50, 12, 16, 3), dtype=np.uint8).repeat(20, 1).repeat(20, 2)
            write_video(folder / f"videos{count}" / str(number % 2) / f"{number}.avi", frames)

    def add(name):
        timings.command("data", "add", name, folder / name, "--size", 32)

    images = {"100 images": "images100", "1,000": "images1000"}
    timings.add("Adding data", "command", images, add)
    timings.add("Adding data", "command", {"4 videos": "videos4", "40": "videos40"}, add)
    return images


def training(timings, tracks):
    def in_python(name, track, seed=1, **length):  # under another seed than the command's, whose result is cached
        pipeline.train(replace(get_recipe(name, "small", track), **length), seed, torch.device("cpu"))

    def dictionary(updates):
        in_python("lca-dictionary", small, updates=updates)

    small = next(iter(tracks.values()))
    with timings.in_its_home():
        # The first of each kind in a process waits for imports.
        in_python("resnet18", small, seed=2, epochs=1)
        dictionary(1)
        for name in ("resnet18", "resnet18-at-0.5"):
            arguments = ("train", name, "--scale", "small", "--epochs", 1, "--track")
            timings.add(f"Training {name}", "command", tracks, partial(timings.command, *arguments))
            timings.add(f"Training {name}", "Python", tracks, partial(in_python, name, epochs=1))
        timings.add("Learning a dictionary", "Python", {"10 updates": 10, "100": 100}, dictionary)


def bare_state_dicts(folder):
    """Untrained, but with batch-norm statistics from real images, which is what inspection reads."""
    images, paths = torch.from_numpy(datasets.load(CIFAR10).pixels(slice(9000, 9512))), {}
    for title, widths in (("0.3M weights", (16, 32, 64, 64)), ("3M", (48, 96, 192, 208))):
        torch.manual_seed(0)
        model = Network(describe_resnet(replace(CIFAR10, mean=(0.5,) * 3, std=(0.5,) * 3), widths, (2, 2, 2, 2)))
        for norm in model.modules():
            norm.momentum = None
        with torch.no_grad():
            for batch in images.split(128):
                model(batch)
        torch.save(model.backbone.state_dict(), path := folder / f"{widths[0]}.pt")
        paths[title] = path
    return paths


def inspecting(timings, page, files):
    def through_rest(path):
        preview = submit(timings.served.http, path.read_bytes(), track="cifar10", preview="true")
        assert timings.served.finished(preview)["model"]

    def through_the_page(path):
        page.goto("/upload")
        page.locator("input[type=file]").first.set_input_files(path)
        page.get_by_text("ResNet-18 (").first.wait_for()

    through_rest(RESNET)  # the worker's first file waits for its start
    timings.add("Inspecting", "Python", files, load_model)
    timings.add("Inspecting", "command", files, partial(timings.command, "inspect"))
    timings.add("Uploading and inspecting", "REST", files, through_rest)
    timings.add("Uploading and inspecting", "page", files, through_the_page)


def evaluating(timings):
    model, counts = load_model(RESNET), {"10 samples": 10, "100": 100}
    evaluate(model, samples=100, seeds=[7], only="cifar10c", progress=False)  # makes its images, as only the first does

    def in_python(family, samples):
        evaluate(model, samples=samples, seeds=[7], only=family, progress=False)

    for family in ("clean", "corruption", "cifar10c", "pgd", "worst_case", "bandits"):
        timings.add(family, "Python", counts, partial(in_python, family))
    arguments = ("evaluate", RESNET, "--seeds", 7, "--samples")
    timings.add("Every family", "command", counts, partial(timings.command, *arguments))


def on_small_tracks(folder):
    """The robust reference, for tracks of 3 and 30 CIFAR-10 images. No two profiles differ tenfold."""
    model, dataset, uploads = load_model(ROBUST_RESNET), datasets.load(CIFAR10), {}
    for title, count in (("9 samples", 3), ("90", 30)):
        track = f"cifar{count}images"
        for name in CIFAR10.classes:
            (folder / track / name).mkdir(parents=True)
        for row in range(9000, 9000 + count):
            path = folder / track / CIFAR10.classes[dataset.labels[row]] / f"{row}.png"
            write_image(path, dataset.images[row].transpose(1, 2, 0))
        preparation.add_own(track, folder / track)
        model.description = model.description.model_copy(update={"track": track})
        uploads[title] = export_model(model, folder / f"{track}.safetensors")
    return uploads


def evaluating_on_the_service(timings, page, service, uploads):
    """A submission runs all families together, so each one's time is the worker's. Only the audit comes alone."""
    entries, http = {}, timings.served.http

    def finished(submission):
        with service.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            ended = select(Evaluation.id).filter_by(id=submission).where(~evaluations.ACTIVE)
            eventually(lambda: connection.scalar(ended), seconds=1200)  # polling the API would take from the worker
        assert not timings.served.get(submission)["error"]

    def through_rest(path):
        entries["REST", path] = submit(http, path.read_bytes(), track=path.stem, profile="quick")
        finished(entries["REST", path])

    def audit_through_rest(path):
        http.post(f"{API}/{entries['REST', path]}/audit").raise_for_status()
        finished(entries["REST", path])

    def through_the_page(path):  # as another user, who reuses nothing
        page.goto("/upload")
        page.locator("select[name=track]").select_option(path.stem)
        page.locator("input[type=file]").first.set_input_files(path)
        page.get_by_role("button", name="Evaluate").click()
        page.locator("#status.done").wait_for(timeout=PAGE_PATIENCE_MS)
        entries["page", path] = page.url.rpartition("/")[2]

    def audit_through_the_page(path):
        page.goto(f"/models/{entries['page', path]}")
        page.get_by_role("button", name="Request an audit").click()
        page.get_by_role("button", name="Request an audit").wait_for(state="detached")
        page.locator("#status.done").wait_for(timeout=PAGE_PATIENCE_MS)

    def worked(submission, family):
        with service.sessions() as session:
            return session.scalar(select(func.sum(Job.seconds)).filter_by(evaluation_id=submission, family=family))

    for interface, run, audit in (
        ("REST", through_rest, audit_through_rest),
        ("page", through_the_page, audit_through_the_page),
    ):
        timings.add("Every family", interface, uploads, run)
        for family in ("clean", "corruption", "pgd", "worst_case", "bandits"):
            seconds = {title: worked(entries[interface, path], family) for title, path in uploads.items()}
            timings.record(f"{family}, on the worker", interface, seconds)
        timings.add("audit", interface, uploads, audit)


def reporting(timings, page):
    """On made-up outcomes, since only their number matters here."""
    with timings.in_its_home(), closing(Service(Settings())) as service:
        owner = client_for(service, "owner")
        pairs = {
            title: [entry(service, owner, f"{profile} {n}", n / 10, track="cifar10", profile=profile) for n in (5, 6)]
            for title, profile in (("quick", "quick"), ("full (23x)", "full"))
        }
    entries = {title: first for title, (first, _) in pairs.items()}

    def draw(path):
        page.goto(path)
        page.locator(".main-svg").first.wait_for()
        page.wait_for_load_state("networkidle")

    for name in ("", "/export.json", "/outcomes.csv"):
        timings.add(name[1:] or "Result", "REST", entries, lambda id_, name=name: timings.get(f"{API}/{id_}{name}"))
    timings.add("Export", "command", entries, lambda id_: timings.command("export", id_, "entry.json"))
    timings.add("Gate", "command", pairs, lambda ids: timings.command("gate", ids[1], "--baseline", ids[0]))
    timings.add("leaderboard.tex", "REST", {"the references": "/api/v1/leaderboard.tex"}, timings.get)
    timings.add("Board and plots", "page", {"the references": "/?track=cifar10&profile=quick"}, draw)
    timings.add("Model and plots", "page", entries, lambda id_: draw(f"/models/{id_}"))
    timings.add("Comparison and plots", "page", pairs, lambda ids: draw("/compare?id={}&id={}".format(*ids)))


def main():
    settings = {"log_level": "warning", "references": True, "examples": False}
    with (
        tempfile.TemporaryDirectory() as temporary,
        closing(Served(folder := Path(temporary), settings)) as served,
        sync_playwright() as playwright,
    ):
        timings = Timings(served)
        shutil.copytree(datasets.data_folder() / "cifar10", folder / "home" / "data" / "cifar10")
        starting(timings)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=served.url)
        page.goto(served.link)
        page.get_by_role("button", name="Sign in as admin").click()
        page.get_by_role("button", name="Sign out").wait_for()
        inspecting(timings, page, bare_state_dicts(folder))
        with timings.in_its_home(), closing(Service(Settings())) as service:
            evaluating_on_the_service(timings, page, service, on_small_tracks(folder))
        served.server.terminate()
        served.server.wait()
        training(timings, adding_data(timings, folder))
        evaluating(timings)
        served.start("--workers", 0)
        reporting(timings, page)
    Console(width=160).print(timings.table)


if __name__ == "__main__":
    main()
