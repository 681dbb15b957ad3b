"""Show, copy or drain a spider's items."""

from fleet.operations.items.export import Exported, Request, export

__all__ = ["Exported", "Request", "export"]
