"""Arranges the exported files for a build system."""

from collections.abc import Mapping

from ethotag.edge.errors import ErrorCode, UsageError
from ethotag.models.c_export.sensor import SENSOR_HEADER
from ethotag.models.c_export.templating import create_environment
from ethotag.models.registry import C_PACKAGES

# The template of each file that a package adds to the library in src/.
_TEMPLATES_BY_PACKAGE = {
    "arduino": {
        "library.properties": "arduino_library.properties",
        "library.json": "arduino_library.json",
        "examples/Classify/Classify.ino": "arduino_example.ino",
    },
    "zephyr": {
        "zephyr/module.yml": "zephyr_module.yml",
        "zephyr/Kconfig": "zephyr_Kconfig",
        "zephyr/CMakeLists.txt": "zephyr_CMakeLists.txt",
        "samples/classify/CMakeLists.txt": "zephyr_example_CMakeLists.txt",
        "samples/classify/prj.conf": "zephyr_example_prj.conf",
        "samples/classify/src/main.c": "zephyr_example.c",
    },
    "esp-idf": {
        "CMakeLists.txt": "idf_CMakeLists.txt",
        "idf_component.yml": "idf_component.yml",
        "examples/classify/CMakeLists.txt": "idf_example_CMakeLists.txt",
        "examples/classify/sdkconfig.defaults": "idf_example_sdkconfig",
        "examples/classify/main/CMakeLists.txt": "idf_example_main_CMakeLists.txt",
        "examples/classify/main/main.c": "idf_example.c",
    },
}
_CMAKE_FILES = ("CMakeLists.txt", "example.c")


def is_library_file(name: str) -> bool:
    """Return whether an exported file is a source or header of the library, and not an example or tool."""
    return name.startswith("ethotag") and name.endswith((".c", ".h"))


def arrange_package(sources: Mapping[str, str], package: str, model_sha256: str) -> dict[str, str]:
    """Return the text of each file of `package`, by relative path. `sources` is in the ``cmake`` layout."""
    if package not in C_PACKAGES:
        raise UsageError(
            f"unknown `package` {package!r}", f"Use {', '.join(C_PACKAGES)}", code=ErrorCode.UNKNOWN_NAME
        )
    if package not in _TEMPLATES_BY_PACKAGE:
        return dict(sources)
    context = {
        "version": "1.0.0",
        "description": "Classifies animal behaviour from a motion sensor, with one exported ethotag model.",
        "model_sha256": model_sha256,
        "has_sensor": SENSOR_HEADER in sources,
        "header": SENSOR_HEADER if SENSOR_HEADER in sources else "ethotag.h",
        "library": [name for name in sources if is_library_file(name) and name.endswith(".c")],
    }
    environment = create_environment()
    return {
        f"src/{name}" if is_library_file(name) else name: text
        for name, text in sources.items()
        if name not in _CMAKE_FILES
    } | {
        path: environment.get_template(f"{template}.jinja").render(context)
        for path, template in _TEMPLATES_BY_PACKAGE[package].items()
    }
