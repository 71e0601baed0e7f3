// Built with -DPLUGIN, it is a library that frees its caller's blocks, leaks its own, and starts a program.
// Otherwise it is a program that reaches the allocator through the loader, in the way that its argument names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *volatile kept;

#ifdef PLUGIN
void take(void *block) {
    free(block);
    kept = malloc(5000); // in the plugin
}

int run(const char *command) {
    return system(command);
}
#else
// The plugin is found only by this program's RUNPATH, which the loader takes from the caller of dlopen.
static void *symbol(void *library, const char *name) {
    if (!library) {
        puts(dlerror());
        exit(9);
    }
    return dlsym(library, name);
}

int main(int argc, char **argv) {
    void *blocks[100];
    if (!strcmp(argv[1], "child"))
        return !(kept = malloc(7)); // in the child
    if (!strcmp(argv[1], "dlmopen")) {
        ((void (*)(void *))symbol(dlmopen(LM_ID_NEWLM, "plugin.so", RTLD_NOW), "take"))(NULL);
        return 0;
    }
    int is_deep = strcmp(argv[1], "handle");
    int binding = strcmp(argv[1], "lazy") ? RTLD_NOW : RTLD_LAZY;
    void *library = is_deep ? dlopen("plugin.so", binding | RTLD_DEEPBIND) : dlopen("libc.so.6", binding);
    void (*take)(void *) = symbol(library, is_deep ? "take" : "free");
    // With another allocator in front, the plugin still gets the C library's, and cannot free the program's blocks.
    int has_other_allocator = dlsym(RTLD_DEFAULT, "mallocx") != NULL;
    for (int i = 0; i < 100; i++)
        blocks[i] = has_other_allocator ? NULL : malloc(1000); // in the program
    for (int i = 0; i < 100; i++)
        take(blocks[i]);
    return is_deep && ((int (*)(const char *))symbol(library, "run"))("./app child");
}
#endif
