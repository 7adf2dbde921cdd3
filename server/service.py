"""The connections that a server or worker process holds."""

from sqlalchemy.orm import sessionmaker

from lcabench.benchmark.home import home
from lcabench.server.broker import Broker
from lcabench.server.database import connect
from lcabench.server.settings import Settings
from lcabench.server.storage import Storage


class Service:
    def __init__(self, settings: Settings) -> None:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self.engine = connect(settings.database_url)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.storage = Storage(settings.storage_folder)
        self.broker = Broker(settings.broker_url)

    def close(self) -> None:
        self.broker.celery.close()
        self.engine.dispose()
