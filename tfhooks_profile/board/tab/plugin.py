"""The TensorBoard plugin."""

from typing import Any

from tensorboard.plugins import base_plugin


class FlopsPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "flops"

    def get_plugin_apps(self) -> dict[str, Any]:
        return {}

    def is_active(self) -> bool:
        return False

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="FLOPs")
