"""Inside a model process. Its first request makes it either a converter of one upload or the runner of one model."""

import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch

from lcabench.benchmark.attacks.classifier import Classifier, best_device
from lcabench.benchmark.checkpoints import loading
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.files import data_folder
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.evaluation.lca_report import report_on_lca
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.evaluation.verification import network_of
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.results.document import Inspection, LcaReport, software
from lcabench.benchmark.runtime.home import cache_folder
from lcabench.workers.sandbox.confinement import confine
from lcabench.workers.sandbox.messages import REQUEST, Convert, Inspect, Load, Reply, Request, RunShard


class ModelProcess:
    dataset: datasets.Dataset
    classifier: Classifier

    def __init__(self, device: str | None, confined: bool) -> None:
        self._device_name, self._confined = device, confined

    def serve(self, worker: Connection) -> None:
        while True:
            worker.send_bytes(self._reply(REQUEST.validate_json(worker.recv_bytes())).model_dump_json().encode())

    def _reply(self, request: Request) -> Reply:
        try:
            match request:
                case Convert():
                    return self._convert(request)
                case Inspect() | Load():
                    return self._load(request)
                case RunShard():
                    return self._run(request)
        except MissingDataError as error:
            return Reply(failure=str(error))
        except InputError as error:
            return Reply(refusal=str(error))
        except Exception as error:
            traceback.print_exc()
            return Reply(failure=f"{type(error).__name__}: {error}")

    def _convert(self, request: Convert) -> Reply:
        dataset = datasets.load(get_track(request.track))
        self._confine(read=[], write=[request.source.parent])
        loading.convert(request.source, request.target, dataset, request.settings, request.companion)
        return Reply()

    def _load(self, request: Inspect | Load) -> Reply:
        self.dataset = datasets.load(get_track(request.track))
        device = self._start_device()
        self._confine(read=[request.converted, data_folder(), cache_folder()], write=[])
        if isinstance(request, Load):
            # An imported file is opened here for the first time.
            if (model := network_of(request.converted, request.card)) is None:
                raise InputError("The weights do not have the digest that the entry's model card states.")
            self.classifier = Classifier(model.to(device), self.dataset, device)
            return Reply()
        model = loading.open_converted(request.converted, self.dataset, request.settings, device).to(device)
        self.classifier = Classifier(model, self.dataset, device)
        inspection = Inspection(
            card=model.card,
            randomised=self.classifier.randomised,
            seconds_per_pass=self.classifier.seconds_per_pass,
            software=software(),
            portrait=self._portrait(model),
        )
        return Reply(inspection=inspection)

    def _portrait(self, model: Network) -> LcaReport | None:
        """No score rests on it, so a model that cannot be drawn is still evaluated."""
        try:
            return report_on_lca(model, self.dataset)
        except Exception:
            traceback.print_exc()
            return None

    def _run(self, request: RunShard) -> Reply:
        still_open = None if request.still_open is None else np.array(request.still_open)
        measured, kept_images = run_shard(self.classifier, self.dataset, request.plan, request.shard, still_open)
        return Reply(measured=measured.pack(), kept_images=kept_images, device=self.classifier.device_name)

    def _start_device(self) -> torch.device:
        """Do now what confinement would prevent: starting CUDA."""
        try:
            device = best_device(self._device_name)
        except InputError as error:  # the worker's fault, not the submission's
            raise RuntimeError(str(error)) from None
        if device.type == "cuda":
            torch.cuda.set_device(device)
            ones = torch.ones(1, 1, 2, 2, device=device, requires_grad=True)
            (torch.conv2d(ones, ones) @ ones[..., :1, :]).sum().backward()
        return device

    def _confine(self, read: list[Path], write: list[Path]) -> None:
        if self._confined:
            confine(read, write)
