#include "weak.h"

#include "../loader/next.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static unsigned long long loads_seen;

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

/* The loader has made the whole pages of this segment read-only. */
static int is_protected(struct dl_phdr_info *object, size_t size, void *page) {
    (void)size;
    uintptr_t mask = -(uintptr_t)getpagesize();
    for (const Elf64_Phdr *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum;
         it++) {
        uintptr_t start = object->dlpi_addr + it->p_vaddr, end = start + it->p_memsz;
        if (it->p_type == PT_GNU_RELRO && (uintptr_t)page >= (start & mask) &&
            (uintptr_t)page < (end & mask))
            return true;
    }
    return false;
}

static void clear(void **reference) {
    void *page = (void *)((uintptr_t)reference & -(uintptr_t)getpagesize());
    bool was_protected = dl_iterate_phdr(is_protected, page);
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!was_protected || !mprotect(page, getpagesize(), PROT_READ | PROT_WRITE)) *reference = NULL;
    if (was_protected) mprotect(page, getpagesize(), PROT_READ);
    pthread_mutex_unlock(&lock);
}

static uintptr_t entry_of(const struct link_map *map, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* The loader adds an object's base to these entries, unless they are read-only. */
static const void *table_of(const struct link_map *map, Elf64_Sxword tag) {
    uintptr_t address = entry_of(map, tag);
    return (const void *)(address && address < map->l_addr ? address + map->l_addr : address);
}

static bool is_recorders(const void *function) {
    Dl_info own, owner;
    return dladdr(&loads_seen, &own) && dladdr(function, &owner) &&
           owner.dli_fbase == own.dli_fbase;
}

static void clear_in(const struct link_map *map) {
    const Elf64_Rela *relocations = table_of(map, DT_RELA);
    const Elf64_Sym *symbols = table_of(map, DT_SYMTAB);
    const char *names = table_of(map, DT_STRTAB);
    size_t count = entry_of(map, DT_RELASZ) / sizeof *relocations;
    /* Those that come first have no symbol. */
    for (size_t i = entry_of(map, DT_RELACOUNT); i < count; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (ELF64_ST_BIND(symbol->st_info) != STB_WEAK || symbol->st_shndx != SHN_UNDEF) continue;
        const char *name = names + symbol->st_name;
        void **reference = (void **)(map->l_addr + relocations[i].r_offset);
        if ((starts_with(name, "MPI_") || starts_with(name, "PMPI_")) && is_recorders(*reference) &&
            !dlsym(RTLD_NEXT, name) && !find_from(map->l_name, name, false))
            clear(reference);
    }
}

static int add_name(struct dl_phdr_info *object, size_t size, void *names) {
    (void)size;
    return fwrite(object->dlpi_name, strlen(object->dlpi_name) + 1, 1, names) != 1;
}

void clear_weak_references(void) {
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (__atomic_exchange_n(&loads_seen, loads, __ATOMIC_RELAXED) == loads) return;
    char *names;
    size_t size;
    FILE *list = open_memstream(&names, &size);
    if (!list) return;
    dl_iterate_phdr(add_name, list);
    if (fclose(list)) return;
    /* Opening an object waits until another thread has loaded it, and keeps it from being unloaded.
     */
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        void *object = dlopen(*name ? name : NULL, RTLD_LAZY | RTLD_NOLOAD);
        struct link_map *map;
        if (object && !dlinfo(object, RTLD_DI_LINKMAP, &map)) clear_in(map);
        if (object) dlclose(object);
    }
    free(names);
}
