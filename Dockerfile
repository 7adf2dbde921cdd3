FROM python:3.11-slim

# libseccomp confines model processes; Triton compiles its launchers with gcc.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

# torch is most of the image, so it has a layer that a change to the source leaves alone.
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY constraints.txt /source/
RUN pip install --constraint /source/constraints.txt torch torchvision
COPY . /source
RUN pip install --constraint /source/constraints.txt "/source[s3]"

RUN useradd --create-home --uid 10001 lcabench && install -d -o lcabench -g lcabench -m 700 /data
USER 10001
# Compiled kernels go to the cache folder, so that they outlive a container.
ENV LCABENCH_HOME=/data XDG_CACHE_HOME=/data/cache
WORKDIR /data
EXPOSE 8000
CMD ["lcabench", "serve", "--host", "0.0.0.0"]
