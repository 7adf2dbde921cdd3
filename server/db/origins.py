"""Where an entry's outcomes come from, if they were not measured here."""

from pydantic import BaseModel, Field

SHIPPED_OWNER = "lcabench"  # the account of the references and the examples


class Training(BaseModel):
    command: str
    hardware: str


class Origin(BaseModel):
    hashes: dict[str, str] = Field(description="The families that were imported. Any other has been run here since.")
    reference: Training | None = Field(description="For a reduced-scale model that comes with lcabench.")

    @property
    def label(self) -> str:
        return "reduced-scale reference" if self.reference else "imported"
