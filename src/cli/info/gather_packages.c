/* The engines and the NCCL that Python has, and whether Weft serves them. */
#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/nccl_release.h"
#include "cli/info/gatherers.h"

/* ---- Whether a library links to NCCL ---- */

static bool read_at(int fd, uint64_t offset, void *data, size_t bytes) {
  return pread(fd, data, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool read_section(int fd, const Elf64_Ehdr *header, unsigned index, Elf64_Shdr *section) {
  return index < header->e_shnum &&
         read_at(fd, header->e_shoff + index * sizeof *section, section, sizeof *section);
}

static bool needs_nccl(int fd) {
  static const char nccl[] = "libnccl.so.2";
  Elf64_Ehdr header;
  Elf64_Shdr dynamic = {0}, names;
  if (!read_at(fd, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return false;
  for (unsigned index = 0; dynamic.sh_type != SHT_DYNAMIC; index++)
    if (!read_section(fd, &header, index, &dynamic))
      return false;
  if (!read_section(fd, &header, dynamic.sh_link, &names))
    return false;
  Elf64_Dyn entry;
  char name[sizeof nccl];
  for (uint64_t at = dynamic.sh_offset; read_at(fd, at, &entry, sizeof entry) && entry.d_tag != DT_NULL;
       at += sizeof entry)
    if (entry.d_tag == DT_NEEDED && read_at(fd, names.sh_offset + entry.d_un.d_val, name, sizeof name) &&
        memcmp(name, nccl, sizeof nccl) == 0)
      return true;
  return false;
}

/* ---- Verdicts ---- */

/* `release` is a major and a minor number, and covers all its patches. */
static bool is_later(const char *version, const char *release) {
  char last_patch[WEFT_NAME_BYTES];
  snprintf(last_patch, sizeof last_patch, "%s.99999", release);
  return strverscmp(version, last_patch) > 0;
}

static void conclude(struct package *package, enum service service, const char *note) {
  package->service = service;
  package->note = note;
}

static void judge_torch(struct package *package, const char *folder) {
  char path[WEFT_PATH_BYTES + 32];
  snprintf(path, sizeof path, "%s/torch/lib/libtorch_cuda.so", folder);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) {
    conclude(package, NEEDS_NO_NCCL, "found no libtorch_cuda.so beside it");
    return;
  }
  if (needs_nccl(fd))
    conclude(package, SERVED, "start it with `weft exec`");
  else
    conclude(package, NOT_SERVED,
             "it does not link to libnccl.so.2; use a wheel, or build with USE_SYSTEM_NCCL=1");
  close(fd);
}

static void judge_server(struct package *package, const char *newest_tested) {
  conclude(package, SERVED,
           is_later(package->version, newest_tested)
               ? "newer than any that Weft was tested with; it may have more kernels of its own to turn off"
               : "start it with `weft exec`; without Weft's plugin, also turn its own allreduce kernels off");
}

static void judge_vllm(struct package *package, const char *folder) {
  (void)folder;
  judge_server(package, "0.35");
}

static void judge_sglang(struct package *package, const char *folder) {
  (void)folder;
  judge_server(package, "1.0");
}

static void judge_nccl(struct package *package, const char *folder) {
  (void)folder;
  if (strverscmp(package->version, WEFT_NCCL_RELEASE) > 0)
    conclude(package, PARTLY_SERVED,
             "Weft has the API of NCCL " WEFT_NCCL_RELEASE "; a call of any later function fails");
  else
    conclude(package, SERVED, "Weft has the API of NCCL " WEFT_NCCL_RELEASE);
}

/* ---- Finding the packages ---- */

static const struct known {
  const char *name;
  const char *prefix; /* of the folder with its metadata */
  void (*judge)(struct package *package, const char *folder);
} known[MAX_PACKAGES] = {
    {"torch", "torch-", judge_torch},
    {"vllm", "vllm-", judge_vllm},
    {"sglang", "sglang-", judge_sglang},
    {"nvidia-nccl-cu12", "nvidia_nccl_cu12-", judge_nccl},
    {"nvidia-nccl-cu13", "nvidia_nccl_cu13-", judge_nccl},
};

/* An installer names that folder NAME-VERSION.dist-info, or formerly NAME-VERSION[-PYTHON].egg-info. */
static void read_entry(struct package *package, const struct known *kind, const char *folder,
                       const char *entry) {
  const char *suffix = strrchr(entry, '.');
  if (strncmp(entry, kind->prefix, strlen(kind->prefix)) != 0 || !suffix ||
      (strcmp(suffix, ".dist-info") != 0 && strcmp(suffix, ".egg-info") != 0))
    return;
  const char *version = entry + strlen(kind->prefix), *dash = strchrnul(version, '-');
  package->name = kind->name;
  snprintf(package->version, sizeof package->version, "%.*s",
           (int)((dash < suffix ? dash : suffix) - version), version);
  kind->judge(package, folder);
}

/* As in an import, the first folder that has a package wins. */
static void search_folder(struct package found[MAX_PACKAGES], const char *folder) {
  DIR *entries = opendir(folder);
  if (!entries)
    return;
  for (const struct dirent *entry; (entry = readdir(entries));)
    for (int i = 0; i < MAX_PACKAGES; i++)
      if (!found[i].name)
        read_entry(&found[i], &known[i], folder, entry->d_name);
  closedir(entries);
}

static bool read_line(FILE *in, char line[WEFT_PATH_BYTES]) {
  if (!fgets(line, WEFT_PATH_BYTES, in))
    return false;
  line[strcspn(line, "\n")] = '\0';
  return true;
}

void gather_packages(struct machine *machine) {
  /* NOLINTNEXTLINE(cert-env33-c): the command is a constant */
  FILE *python = popen(
      "python3 -c 'import sys; print(sys.executable, *sys.path, sep=chr(10))' </dev/null 2>/dev/null", "re");
  if (!python)
    return;
  struct package found[MAX_PACKAGES] = {0};
  char folder[WEFT_PATH_BYTES];
  if (read_line(python, machine->python))
    while (read_line(python, folder))
      search_folder(found, folder);
  pclose(python);
  for (int i = 0; i < MAX_PACKAGES; i++)
    if (found[i].name)
      machine->packages[machine->package_count++] = found[i];
}
