/* Preloaded into a process, this kills it just before its Nth change to the file system. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_long writes_left = -1;

void die_at_write(long number) { writes_left = number; }

static int is_file(int fd) {
    struct stat status;
    return fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

#define COUNT(result, name, parameters, arguments, counts)                   \
    result name parameters {                                                 \
        if ((counts) && writes_left-- == 0) kill(getpid(), SIGKILL);         \
        return ((result(*) parameters)dlsym(RTLD_NEXT, #name))arguments;     \
    }

COUNT(ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size), is_file(fd))
COUNT(ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t at), (fd, data, size, at), 1)
COUNT(int, ftruncate64, (int fd, off64_t size), (fd, size), 1)
COUNT(int, fsync, (int fd), (fd), 1)
COUNT(int, fdatasync, (int fd), (fd), 1)
COUNT(int, rename, (const char *from, const char *to), (from, to), 1)
COUNT(int, link, (const char *from, const char *to), (from, to), 1)
COUNT(int, unlink, (const char *path), (path), 1)
COUNT(int, mkdir, (const char *path, mode_t mode), (path, mode), 1)
COUNT(int, rmdir, (const char *path), (path), 1)
