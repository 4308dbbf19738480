"""A model's files, where they come from more than one place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import BinaryIO

from tolka.files import ModelFiles


class JoinedFiles(ModelFiles, ABC):
    @abstractmethod
    def _holder(self, name: str) -> ModelFiles:
        """The files to ask for this one."""

    def has(self, name: str) -> bool:
        return self._holder(name).has(name)

    def open(self, name: str) -> BinaryIO:
        return self._holder(name).open(name)

    def fingerprint(self, name: str) -> str | None:
        return self._holder(name).fingerprint(name)
