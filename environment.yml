# Run `conda env create` in this folder. On a host with an NVIDIA driver, conda-forge's pytorch
# resolves to its CUDA build; elsewhere to the CPU build. pip adds what conda-forge lacks:
# pandas 3.1, reproject 0.21 for Python 3.14, and a HoloViews whose Panel allows Bokeh 3.10.
name: skysift
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - anywidget>=0.9.18
  - astropy>=7.2
  - astroquery>=0.4.10
  - contourpy>=1.3
  - dask-core>=2025.1
  - datashader>=0.18
  - distributed>=2025.1
  - filelock>=3.16
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyterlab>=4.3
  - lazy-loader>=0.4
  - matplotlib-base>=3.10
  - nbconvert>=7.16
  - nbformat>=5.10
  - numba>=0.61
  - numpy>=2.1
  - papermill>=2.6
  - pillow>=11
  - psutil>=6
  - pydantic>=2.10
  - pyyaml>=6.0
  - radio-beam>=0.3.9
  - safetensors>=0.5
  - scikit-image>=0.26
  - scikit-learn>=1.6
  - scipy>=1.15
  - threadpoolctl>=3.5
  - pytorch>=2.9
  - tqdm>=4.67
  - xarray>=2025.1
  - pip
  - pip:
      - .
