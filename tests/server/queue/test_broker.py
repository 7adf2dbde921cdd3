import sqlite3
from contextlib import closing

from lcabench.server.queue.broker import Broker


def test_another_applications_celery_variables_divert_no_wake_up(tmp_path, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    broker = Broker(f"sqla+sqlite:///{tmp_path / 'broker.db'}", redeliver_seconds=20)
    with closing(broker.celery), closing(sqlite3.connect(tmp_path / "broker.db")) as database:
        broker.wake()
        assert database.execute("SELECT count(*) FROM kombu_message").fetchone() == (1,)
        assert broker.celery.connection_for_read().transport_cls == "sqla"
