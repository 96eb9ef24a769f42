import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="recon-mri",
    version=runpy.run_path(str(HERE / "recon" / "version.py"))["__version__"],
    description="Train, evaluate and run deep reconstruction of accelerated multi-coil MRI",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10",
    packages=[*find_packages(include=["recon", "recon.*"]), "recon.configs"],
    package_dir={"recon.configs": "configs"},
    package_data={
        "recon": ["py.typed"],
        "recon.models": ["*.pyth"],
        "recon.configs": ["*.yaml"],
        "recon.results.reporting": ["*.html"],
    },
    install_requires=[
        "brukerapi>=0.4.6,<0.5",
        "defusedxml>=0.7",
        "fvcore>=0.1.5.post20221221,<0.2",
        "h5py>=3.11,<4",
        "iopath>=0.1.10,<0.2",
        "ismrmrd>=1.14.2",
        "jinja2>=3.1",
        "matplotlib>=3.8.4",
        "nibabel>=5.2.1",
        "numpy>=2.1,<3",
        "pillow>=10.1",
        "psutil>=5.9",
        "pydicom>=3",
        "pypulseq>=1.5",
        "pyyaml>=6",
        "scipy>=1.13",
        "tabulate>=0.10",
        "tensorboard>=2.18",
        "torch>=2.7,<3",
        "tqdm>=4.60",
        "twixtools>=0.24,<0.25",
        "yacs>=0.1.8,<0.2",
    ],
    extras_require={
        "s3": ["boto3>=1.28.57"],
        "wandb": ["wandb>=0.19"],
        "dev": [
            "boto3>=1.28.57",
            "build",
            "flask",
            "flask-cors",
            "hypothesis",
            "markdown-it-py",
            "moto[s3]>=5.1",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-image",
            "scikit-learn",
            "types-PyYAML",
            "wandb>=0.19",
        ],
    },
    entry_points={"console_scripts": ["recon = recon.cli:main"]},
)
