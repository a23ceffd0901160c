import platform

from trainshed_worker.drivers import nvidia


def test_the_drivers_own_native_libraries_are_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    for name in (
        "libcuda.so.550.54",
        "libnvidia-ml.so.550.54",
        "libcudart.so.12",
        "i386.so",
        "stubs/libcuda.so",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.550.54")
    listing = f"""6 libs found in cache `/etc/ld.so.cache'
\tlibnvidia-ml.so.1 (libc6) => {tmp_path}/i386.so
\tlibnvidia-ml.so.1 (libc6,x86-64) => {tmp_path}/libnvidia-ml.so.550.54
\tlibnvidia-nvvm.so.4 (libc6,x86-64) => {tmp_path}/uninstalled
\tlibcudart.so.12 (libc6,x86-64) => {tmp_path}/libcudart.so.12
\tlibcuda.so.1 (libc6,x86-64) => {tmp_path}/libcuda.so.1
\tlibcuda.so (libc6,x86-64) => {tmp_path}/stubs/libcuda.so
"""

    assert {place.name: real.name for place, real in nvidia.libraries_in(listing).items()} == {
        "libcuda.so.1": "libcuda.so.550.54",
        "libcuda.so.550.54": "libcuda.so.550.54",
        "libnvidia-ml.so.1": "libnvidia-ml.so.550.54",
        "libnvidia-ml.so.550.54": "libnvidia-ml.so.550.54",
    }


def test_the_driver_comes_last_and_once_on_the_search_paths():
    assert nvidia.search_paths({"PATH": "/usr/local/nvidia/bin:/bin", "LD_LIBRARY_PATH": "/compat"}) == {
        "PATH": "/usr/local/nvidia/bin:/bin",
        "LD_LIBRARY_PATH": "/compat:/usr/local/nvidia/lib64",
    }
    assert nvidia.search_paths({})["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64"
