"""The project's tasks. `nox -l` lists them, and each sets up its own environment."""

import shutil
from pathlib import Path

import nox

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"


def install(session: nox.Session, *requirements: str) -> None:
    session.install("-c", str(ROOT / "constraints.txt"), *requirements)


def install_generator(session: nox.Session, *more: str) -> None:
    """Install the project without torch."""
    needed = [each for each in PROJECT["project"]["dependencies"] if not each.startswith("torch")]
    install(session, *needed, *more)
    (ROOT / "generated").mkdir(exist_ok=True)  # setuptools wants the folder, if only empty.
    install(session, "--no-deps", "-e", ".")


@nox.session
def codegen(session: nox.Session) -> None:
    """Regenerate; or import a specification first: nox -s codegen -- path/to/checkout"""
    install_generator(session)
    with session.chdir(session.invoked_from):
        session.run("tosagen", "generate", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests; arguments after -- go to pytest."""
    install(session, "-e", ".[test]")
    session.run("pytest", "-n", "auto", *session.posargs, env=ONE_THREAD)


@nox.session(python=["3.11", "3.13"])
def pythons(session: nox.Session) -> None:
    """Run the tests on the oldest and the newest supported Python."""
    tests(session)


@nox.session
def packaging(session: nox.Session) -> None:
    """Install from a wheel, an sdist and a git URL, and use each outside the checkout."""
    install(session, *PROJECT["project"]["dependencies"], "build", "ethos-u-vela", "pytest")
    session.run("pytest", "--sweep", "tests/packaging", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check that generated/ is up to date, and run ruff, black, import-linter and mypy."""
    install(session, "-e", ".[lint]")
    session.run("tosagen", "generate", "--check")
    session.run("ruff", "check", ".")
    session.run("black", "--check", ".")
    # The next two cannot follow the package mapping, so they get the folders as they are installed.
    stage = Path(session.create_tmp()).resolve()
    shutil.rmtree(stage / "tosagen", ignore_errors=True)
    for package, folder in PROJECT["tool"]["setuptools"]["package-dir"].items():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, stage.joinpath(*package.split(".")), ignore=ignore)
    misspelt = shutil.copy(ROOT / "tests" / "misspelt_names.py", stage)
    with session.chdir(stage):
        session.run("lint-imports", "--config", str(ROOT / "pyproject.toml"), "--no-cache")
        session.run("mypy", "--config-file", str(ROOT / "pyproject.toml"), "tosagen", misspelt)


@nox.session
def history(session: nox.Session) -> None:
    """Read and diff every revision of Arm's tosa.xml, and generate from each since 1.0."""
    install_generator(session, "hypothesis", "pytest")
    session.run("pytest", "--sweep", "tests/codegen/test_history.py", *session.posargs)


@nox.session
def rules(session: nox.Session) -> None:
    """Compare our checks with the conditions of checkouts: nox -s rules -- CHECKOUT..."""
    install_generator(session)
    with session.chdir(session.invoked_from):
        session.run("python", "-P", "-m", "tosagen.codegen.proof", *session.posargs)


@nox.session
def evaluator(session: nox.Session) -> None:
    """Run checkouts' pseudocode beside the reference model: nox -s evaluator -- CHECKOUT..."""
    install_generator(session)
    arguments = ("-m", "tests.codegen.evaluator.sweep", *session.posargs)
    with session.chdir(session.invoked_from):
        session.run("python", "-P", *arguments, env={"PYTHONPATH": str(ROOT)})


@nox.session
def differential(session: nox.Session) -> None:
    """Compare 3,000 random programs with PyTorch, in float, int8 and int16."""
    install(session, "-e", ".[test]")
    arguments = ("-m", "tests.lowering.differential", *session.posargs)
    session.run("python", *arguments, env=ONE_THREAD)


@nox.session
def npus(session: nox.Session) -> None:
    """Compile 600 random programs with Vela, for each family of Ethos-U."""
    install(session, "-e", ".[test]")
    session.run("python", "-m", "tests.deploy.ethos_u.sweep", *session.posargs, env=ONE_THREAD)


@nox.session
def streams(session: nox.Session) -> None:
    """Execute the command streams of 1,300 random programs and 1,000 graphs, on each family."""
    install(session, "-e", ".[test]")
    session.run("python", "-m", "tests.deploy.ethos_u.streams", *session.posargs, env=ONE_THREAD)


@nox.session
def vectors(session: nox.Session) -> None:
    """Execute Arm's published keyword-spotting streams: nox -s vectors -- CHECKOUT_OF_SDK_ALIF"""
    if len(session.posargs) != 1:
        session.error("give the path of a checkout of github.com/alifsemi/sdk-alif after --")
    install(session, "-e", ".[test]")
    checkout = Path(session.invoked_from, session.posargs[0])
    tests = "tests/deploy/ethos_u/stream/test_published_vectors.py"
    session.run("pytest", "--sweep", tests, env={"TOSAGEN_SDK_ALIF": str(checkout)})


@nox.session
def conformance(session: nox.Session) -> None:
    """Convert graphs of every operator from Arm's generator, and print the counts."""
    install(session, "-e", ".", "pytest")
    arguments = ("--sweep", "tests/backend/conformance", "-s", *session.posargs)
    session.run("pytest", *arguments, env=ONE_THREAD)


@nox.session
def operators(session: nox.Session) -> None:
    """Try every type row of every operator of every version, where the tests take a sample."""
    install_generator(session, "pytest")
    session.run("pytest", "--sweep", "tests/backend/operators", *session.posargs)


@nox.session
def quantization(session: nox.Session) -> None:
    """Try many more seeded examples of each quantised operator, and every small model in int16."""
    install(session, "-e", ".[test]")
    arguments = ("--sweep", "tests/quantization", "tests/lowering/integer", *session.posargs)
    session.run("pytest", *arguments, env=ONE_THREAD)


@nox.session
def opinfo(session: nox.Session) -> None:
    """Sweep PyTorch's OpInfo samples on the reference model; or some: nox -s opinfo -- 'fft.*'"""
    install(session, "-e", ".[test]")
    session.run("python", "-m", "tests.lowering.opinfo", *session.posargs, env=ONE_THREAD)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure tosagen beside ExecuTorch; or only some parts: nox -s bench -- lowering"""
    install(session, "-e", ".[test]", "matplotlib", "scikit-image", "uv")
    peer = Path(session.create_tmp()).resolve() / "executorch" / "bin" / "python"
    if not session.posargs or "executorch" in session.posargs:
        # It pins other versions of Arm's tools, so it needs an environment of its own.
        session.run("python", "-m", "venv", "--without-pip", str(peer.parents[1]))
        pins = (ROOT / "constraints.txt").read_text().splitlines()
        same = [pin for pin in pins if pin.startswith(("executorch==", "transformers=="))]
        requirements = ("executorch[ethos-u]", "scikit-image", *same)
        session.run("uv", "pip", "install", "-q", "--python", str(peer), *requirements)
    known = ("--peer-python", str(peer)) if peer.exists() else ()
    session.run("python", "-m", "benchmarks", *known, *session.posargs)


@nox.session
def vela_0_80(session: nox.Session) -> None:
    """Compile int8 TOSA 0.80 files with Vela 4.3.0, the last release that reads them."""
    install(session, "-e", ".", "pytest")
    # It pins another flatbuffers, so it needs an environment of its own.
    tools = Path(session.create_tmp()).resolve() / "vela" / "bin"
    session.run("python", "-m", "venv", str(tools.parent))
    session.run(str(tools / "pip"), "install", "-q", "ethos-u-vela==4.3.0", external=True)
    arguments = ("tests/backend/wire/test_vela_0_80.py", *session.posargs)
    session.run("pytest", *arguments, env={"TOSAGEN_VELA_0_80": str(tools / "vela")})


@nox.session
def geometries(session: nox.Session) -> None:
    """Compare convolutions, products, pools and resizes with PyTorch over many random shapes."""
    install(session, "-e", ".[test]")
    arguments = ("-n", "auto", "--sweep", "tests/lowering/floats/nn", *session.posargs)
    session.run("pytest", *arguments, env=ONE_THREAD)


@nox.session
def executorch(session: nox.Session) -> None:
    """Run the delegate on ExecuTorch's runtime, and every other test on the torch that it needs.

    It needs micromamba, to get a Vulkan driver for the CPU. Only the delegate: -- tests/deploy
    """
    folder = Path(session.bin).resolve().parent  # create_tmp would move pytest's folders too.
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    (folder / "pins.txt").write_text("\n".join(p for p in pins if not p.startswith("torch==")))
    install(session, "uv")
    packages = ("-e", ".[test,executorch]", "ai-ml-emulation-layer-for-vulkan")
    session.run("uv", "pip", "install", "-q", "-c", str(folder / "pins.txt"), *packages)
    vulkan = folder / "vulkan"
    if not vulkan.exists():  # Debian's lavapipe is too old for Arm's emulation layer.
        driver = ("--override-channels", "-c", "conda-forge", "mesa-lavapipe", "libvulkan-loader")
        session.run("micromamba", "create", "-qy", "-p", str(vulkan), *driver, external=True)
    (layer,) = folder.glob("lib/*/site-packages/emulation_layer/deploy")
    (driver_file,) = vulkan.glob("share/vulkan/icd.d/lvp_*.json")
    environment = {
        "LD_LIBRARY_PATH": f"{layer / 'lib'}:{vulkan / 'lib'}",
        "OMP_NUM_THREADS": "1",
        "VK_DRIVER_FILES": str(driver_file),
        "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
        "VK_LAYER_PATH": str(layer / "share" / "vulkan" / "explicit_layer.d"),
    }
    session.run("python", "-c", "import executorch.runtime", env=environment)  # Or tests skip.
    session.run("pytest", "-n", "auto", *session.posargs, env=environment)
