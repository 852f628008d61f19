/* Reads Open MPI's parameters through Open MPI, which knows its files and their order. */
#include "mca.h"

#include "../opal.h"

#include <stdio.h>

enum { TYPE_INT = 0, TYPE_STRING = 5 };
enum { FLAG_SETTABLE = 0x4, FLAG_GOES_WITH_GROUP = 0x40 };
enum { INFO_LEVEL_2 = 1, INFO_LEVEL_4 = 3, INFO_LEVEL_9 = 8 };
enum { SCOPE_READONLY = 1, SCOPE_ALL_EQUAL = 6 };
enum { SOURCE_ENVIRONMENT = 2, SOURCE_OVERRIDE = 5 };

/* Each has this name after `mca_base_`. */
static struct {
    char **component_path;
    int (*component_repository_add)(const char *folders);
    int (*var_register)(const char *project, const char *framework, const char *component,
                        const char *name, const char *help, int type, void *enumerator, int bind,
                        int flags, int level, int scope, void *storage);
    int (*var_deregister)(int index);
    int (*var_get_value)(int index, void *value, int *source, const char **file);
} opal;

bool mca_bind(void) {
#define FIND(symbol) (opal.symbol = find_in_opal(RTLD_DEFAULT, "mca_base_" #symbol))
    return FIND(component_path) && FIND(component_repository_add) && FIND(var_register) &&
           FIND(var_deregister) && FIND(var_get_value);
}

/* A parameter has a value only while it is registered. Its owner has not started yet, and later
 * registers it again with the same type, flags and scope. */

selection_t mca_selection(const char *project, const char *framework) {
    selection_t selection = {0};
    char *list = NULL;
    int source = 0;
    int index =
        opal.var_register(project, framework, NULL, NULL, "The components to use", TYPE_STRING,
                          NULL, 0, FLAG_SETTABLE, INFO_LEVEL_2, SCOPE_ALL_EQUAL, &list);
    if (index < 0) return selection;
    opal.var_get_value(index, NULL, &source, NULL);
    snprintf(selection.list, sizeof selection.list, "%s", list ? list : "");
    selection.is_users = source == SOURCE_ENVIRONMENT;
    selection.is_forced = source == SOURCE_OVERRIDE;
    opal.var_deregister(index);
    return selection;
}

bool mca_is_monitoring(void) {
    int level = 0;
    int index = opal.var_register("ompi", "pml", "monitoring", "enable", "The level of monitoring",
                                  TYPE_INT, NULL, 0, FLAG_GOES_WITH_GROUP, INFO_LEVEL_4,
                                  SCOPE_READONLY, &level);
    if (index >= 0) opal.var_deregister(index);
    return level != 0;
}

void mca_select(const char *framework, const char *list) {
    char variable[32];
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", framework);
    setenv(variable, list, true);
}

bool selection_names(const selection_t *selection, const char *component) {
    const char *name = selection->list + strspn(selection->list, "^");
    for (size_t length; *name; name += length + (name[length] == ',')) {
        length = strcspn(name, ",");
        if (length == strlen(component) && starts_with(name, component)) return true;
    }
    return false;
}

bool selection_allows(const selection_t *selection, const char *component) {
    return !selection->list[0] ||
           selection_names(selection, component) != (selection->list[0] == '^');
}

void mca_add_folders(const char *folders) { opal.component_repository_add(folders); }

void mca_add_hidden_folders(void) {
    char *saved = getenv(PATH_VARIABLE) ? strdup(getenv(PATH_VARIABLE)) : NULL;
    if (!saved) return;
    unsetenv(PATH_VARIABLE);
    char *before = *opal.component_path;
    opal.var_register("opal", "mca", "base", "component_path", NULL, TYPE_STRING, NULL, 0, 0,
                      INFO_LEVEL_9, SCOPE_READONLY, opal.component_path);
    if (before != *opal.component_path) free(before);
    mca_add_folders(*opal.component_path);
    setenv(PATH_VARIABLE, saved, true);
    free(saved);
}
