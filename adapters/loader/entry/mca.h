/* The few parts of Open MPI's Modular Component Architecture that the entry component uses. They
 * are the same in each series since 2.0, and Open MPI checks the version that the component states.
 */
#ifndef TAGWIRE_ENTRY_MCA_H
#define TAGWIRE_ENTRY_MCA_H

#include "../loader.h"

typedef struct {
    int major, minor, release;
} mca_version_t;

/* opal_if_base_component_t: an mca_base_component_t, and then its mca_base_component_data_t. */
typedef struct {
    mca_version_t mca_version;
    char project[16];
    mca_version_t project_version;
    char framework[32];
    mca_version_t framework_version;
    char name[64];
    mca_version_t version;
    int (*open)(void), (*close)(void), (*query)(void **module, int *priority);
    int (*register_parameters)(void);
    char flags_and_data[32 + 36];
} mca_component_t;

enum { OPAL_ERR_NOT_AVAILABLE = -16 };

/* A framework's parameter, such as `pml`: the components to use, or after '^' those not to use. */
typedef struct {
    char list[256];
    /* It comes from the environment or mpirun's command line. */
    bool is_users;
    /* It comes from the site's override file, which outranks the environment. */
    bool is_forced;
} selection_t;

/* Finds Open MPI's functions, which the other `mca_` calls need. False where one is lacking. */
bool mca_bind(void);

selection_t mca_selection(const char *project, const char *framework);
/* Takes effect where the framework has not been opened yet, and the site does not force another. */
void mca_select(const char *framework, const char *list);
bool selection_names(const selection_t *selection, const char *component);
bool selection_allows(const selection_t *selection, const char *component);

bool mca_is_monitoring(void);

/* `tagwire run` leads here through the long name of mca_base_component_path. */
#define PATH_VARIABLE "OMPI_MCA_opal_mca_base_component_path"

/* Adds the folders that a parameter file or a job script names, which that variable hides. */
void mca_add_hidden_folders(void);

/* Makes the components in these colon-separated folders known. */
void mca_add_folders(const char *folders);

#endif
