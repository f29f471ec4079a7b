// Makes the file system beneath the directory $REFUSE_IN refuse one kind of call, which $REFUSE names. It is loaded with
// LD_PRELOAD, so the program's own calls to the C library meet it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define FAIL_IF(condition, code) if (condition) { errno = code; return -1; }

static int refuses(const char *kind, const char *path) {
    const char *refused = getenv("REFUSE"), *dir = getenv("REFUSE_IN");
    return refused && dir && strcmp(refused, kind) == 0 && strncmp(path, dir, strlen(dir)) == 0;
}

static int refuses_open(const char *kind, int descriptor) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && refuses(kind, path);
}

int fsync(int descriptor) {
    FAIL_IF(refuses_open("sync", descriptor), EINVAL);
    return REAL(fsync)(descriptor);
}

int fdatasync(int descriptor) {
    FAIL_IF(refuses_open("sync", descriptor), ENOTSUP);
    return REAL(fdatasync)(descriptor);
}

int futimens(int descriptor, const struct timespec times[2]) {
    FAIL_IF(refuses_open("metadata", descriptor), EPERM);
    return REAL(futimens)(descriptor, times);
}

int fchmod(int descriptor, mode_t mode) {
    FAIL_IF(refuses_open("metadata", descriptor), EPERM);
    return REAL(fchmod)(descriptor, mode);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
    FAIL_IF(refuses_open("space", descriptor), ENOSPC);
    return REAL(pwrite64)(descriptor, bytes, length, offset);
}

// Another program holds each file through its first few renames.
int rename(const char *from, const char *to) {
    static _Thread_local int tries;
    FAIL_IF(refuses("held", from) && ++tries % 6 != 0, tries % 2 ? EBUSY : EACCES);
    FAIL_IF(refuses("writing", from), EROFS);
    return REAL(rename)(from, to);
}

int unlink(const char *path) {
    FAIL_IF(refuses("deletion", path) && access(path, F_OK) == 0, EPERM);
    FAIL_IF(refuses("writing", path), EROFS);
    return REAL(unlink)(path);
}

int mkdir(const char *path, mode_t mode) {
    FAIL_IF(refuses("writing", path) && access(path, F_OK) != 0, EROFS);
    return REAL(mkdir)(path, mode);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    int writes = (flags & O_ACCMODE) != O_RDONLY;
    FAIL_IF(writes && refuses("writing", path), EROFS);
    FAIL_IF(writes && refuses("append", path) && access(path, F_OK) == 0, EPERM);
    FAIL_IF(refuses("descriptors", path) && strstr(path, ".log"), EMFILE);
    return REAL(open64)(path, flags, mode);
}
