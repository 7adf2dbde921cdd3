"""Wake-ups for workers. They carry no work, so one that is lost, repeated or late does no harm."""

import logging

from celery import Celery
from kombu.exceptions import OperationalError
from sqlalchemy import create_engine, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import NullPool

WAKE_TASK = "lcabench.work"
EMBEDDED_PREFIX = "sqla+"
SOCKET_SECONDS = 5

log = logging.getLogger(__name__)


class Broker:
    def __init__(self, url: str, redeliver_seconds: float) -> None:
        self.url = url
        self.celery = Celery("lcabench", set_as_current=False)
        self.celery.conf.update(
            # Not broker_url, which another application's CELERY_BROKER_URL would override.
            broker_read_url=url,
            broker_write_url=url,
            task_default_queue="lcabench",
            task_ignore_result=True,
            task_publish_retry_policy={"max_retries": 1},
            broker_connection_max_retries=None,
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=True,  # none runs then, but Celery warns otherwise
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
        )
        if not url.startswith(EMBEDDED_PREFIX):
            self.celery.conf.broker_transport_options = {
                "visibility_timeout": redeliver_seconds,
                # An upload does not wait long for a Redis that has stopped answering.
                "socket_timeout": SOCKET_SECONDS,
                "socket_connect_timeout": SOCKET_SECONDS,
                "max_retries": 0,
            }

    def wake(self, workers: int = 1) -> None:
        try:
            for _ in range(workers):
                self.celery.send_task(WAKE_TASK, ignore_result=True)
        except (OperationalError, SQLAlchemyError) as error:
            log.warning("The broker cannot be reached, so queued work waits for it: %s", error)

    def prune(self) -> None:
        """Delete delivered messages, which the embedded transport would keep for ever."""
        if self.url.startswith(EMBEDDED_PREFIX):
            with create_engine(self.url.removeprefix(EMBEDDED_PREFIX), poolclass=NullPool).begin() as connection:
                connection.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
