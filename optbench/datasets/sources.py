"""Where the published data sets come from, how they lie on disk, and their checksums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from optbench.datasets import formats
from optbench.datasets.raw import RawData

KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
TORONTO = "https://www.cs.toronto.edu/~kriz/"
IDX_FILES = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
]


@dataclass(frozen=True)
class Layout:
    """One form in which a data set is published."""

    folders: tuple[str, ...]
    """Where people keep its files, under a data folder."""
    decode: Callable[[Iterator[bytes]], RawData]
    algorithm: str
    checksums: dict[str, str]
    """By file name, in the order that `decode` takes. Of the content, if a file is gzipped."""
    archive: str | None = None
    """The tar file that holds the first of `folders`."""


@dataclass(frozen=True)
class Source:
    layouts: tuple[Layout, ...]
    mirrors: tuple[str, ...]
    downloads: dict[str, str]
    """The SHA-256 of each file to download, by its path under a data folder."""


def _cifar10() -> Source:
    batches = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    binary = [
        "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
        "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
        "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
        "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
        "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
        "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
    ]
    pickles = [
        "c99cafc152244af753f735de768cd75f",
        "d4bba439e000b95fd0a9bffe97cbabec",
        "54ebc095f3ab1f0389bbae665268c751",
        "634d18415352ddfa80567beed471001a",
        "482c414d41f54cd18b22e5b47cb7c3cb",
        "40351d587109b95175f43aff81a1287e",
    ]
    archive = "cifar-10-python.tar.gz"
    return Source(
        layouts=(
            Layout(
                ("cifar-10-batches-bin", ""),
                partial(formats.cifar_binary, label_bytes=1),
                "sha256",
                {f"{name}.bin": checksum for name, checksum in zip(batches, binary, strict=True)},
                "cifar-10-binary.tar.gz",
            ),
            Layout(
                ("cifar-10-batches-py", ""),
                partial(formats.cifar_pickles, labels="labels"),
                "md5",
                dict(zip(batches, pickles, strict=True)),
                archive,
            ),
        ),
        mirrors=(TORONTO, KERAS),
        downloads={archive: "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"},
    )


def _cifar100() -> Source:
    binary = {
        "train.bin": "e207cd2e05b73b1393c74c7f5e7bea451d63e08e",
        "test.bin": "8fb6623e830365ff53cf14adec797474f5478006",
    }
    pickles = {
        "train": "16019d7e3df5f24257cddd939b257f8d",
        "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
    }
    archive = "cifar-100-python.tar.gz"
    return Source(
        layouts=(
            Layout(
                ("cifar-100-binary", ""),
                partial(formats.cifar_binary, label_bytes=2),
                "sha1",
                binary,
                "cifar-100-binary.tar.gz",
            ),
            Layout(
                ("cifar-100-python", ""),
                partial(formats.cifar_pickles, labels="fine_labels"),
                "md5",
                pickles,
                archive,
            ),
        ),
        mirrors=(TORONTO, KERAS),
        downloads={archive: "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"},
    )


def _mnist() -> Source:
    return _idx(
        folders=("MNIST/raw", "MNIST", "mnist", ""),
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        algorithm="md5",
        contents=[
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ],
        downloads=[
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ],
    )


def _fashion_mnist() -> Source:
    debian = "/usr/share/datasets/fashion-mnist"
    return _idx(
        folders=("FashionMNIST/raw", "fashion-mnist", "fashion_mnist", "fashion", "", debian),
        mirrors=(KERAS, "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"),
        algorithm="sha256",
        contents=[
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ],
        downloads=[
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ],
    )


def _idx(
    folders: tuple[str, ...],
    mirrors: tuple[str, ...],
    algorithm: str,
    contents: list[str],
    downloads: list[str],
) -> Source:
    layout = Layout(folders, formats.idx, algorithm, dict(zip(IDX_FILES, contents, strict=True)))
    paths = [f"{folders[0]}/{name}.gz" for name in IDX_FILES]
    return Source((layout,), mirrors, dict(zip(paths, downloads, strict=True)))


def _tiny_shakespeare() -> Source:
    checksum = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
    return Source(
        layouts=(
            Layout(("",), formats.text, "sha256", {"tinyshakespeare.txt": checksum}),
            Layout(("tinyshakespeare", ""), formats.text, "sha256", {"input.txt": checksum}),
        ),
        mirrors=(
            "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/",
        ),
        downloads={"tinyshakespeare/input.txt": checksum},
    )


SOURCES = {
    "cifar10": _cifar10(),
    "cifar100": _cifar100(),
    "mnist": _mnist(),
    "fashion_mnist": _fashion_mnist(),
    "tiny_shakespeare": _tiny_shakespeare(),
}
