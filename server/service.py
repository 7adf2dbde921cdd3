"""The connections that a server or worker process holds."""

from sqlalchemy.orm import sessionmaker

from lcabench.benchmark.runtime.home import home, make_folder
from lcabench.server.accounts.rates import Rate
from lcabench.server.db.connection import connect
from lcabench.server.queue.broker import Broker
from lcabench.server.settings import Settings
from lcabench.server.storage import Storage


class Service:
    def __init__(self, settings: Settings) -> None:
        make_folder(home())
        self.settings = settings
        self.engine = connect(settings.database_url, idle_seconds=3 * settings.lease_seconds)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.storage = Storage(settings.storage_url)
        self.broker = Broker(settings.broker_url, settings.lease_seconds)
        self.upload_rate = Rate(settings.upload_rate, "uploads")
        self.sign_in_rate = Rate(settings.sign_in_rate, "failed attempts to sign in")

    def close(self) -> None:
        self.broker.celery.close()
        self.engine.dispose()
