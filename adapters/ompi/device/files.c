/* File I/O on device buffers. Each open file has its own table of its I/O component's functions, in
 * which those that take a buffer are replaced by ones that stage it. */
#include "device.h"

#include "ompi/file/file.h"

typedef struct record {
    ompi_file_t *file;
    mca_io_base_module_2_0_0_t stock;
    /* A file has at most one split collective under way. Its datatype is null while there is none.
     */
    pml_staging_t split;
    ompi_datatype_t *split_type;
    struct record *next;
} record_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static record_t *records;

static record_t *record_of(const ompi_file_t *file, bool removes) {
    pthread_mutex_lock(&lock);
    record_t **link = &records;
    while ((*link)->file != file) link = &(*link)->next;
    record_t *found = *link;
    if (removes) *link = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Replaces `*buffer` by the one that the I/O component is to use. */
static int stage(pml_staging_t *staging, bool reads, void **buffer, int count,
                 ompi_datatype_t *type) {
    pml_buffer_t given = {*buffer, count, type}, none = {0};
    int error = pml_stage(staging, reads ? none : given, reads ? given : none);
    if (!error) *buffer = (reads ? staging->output : staging->input).start;
    return error;
}

static int keep_split(record_t *record, pml_staging_t *staging, ompi_datatype_t *type, int error) {
    if (error) return pml_unstage(staging, error);
    record->split = *staging;
    record->split_type = type;
    OMPI_DATATYPE_RETAIN(type);
    return MPI_SUCCESS;
}

static int end_split(record_t *record, int error) {
    ompi_datatype_t *type = record->split_type;
    if (!type) return error;
    error = pml_unstage(&record->split, error);
    record->split_type = NULL;
    OMPI_DATATYPE_RELEASE(type);
    return error;
}

/* A function reads or writes, and has an offset or not. */
#define READ_BUFFER void *
#define READ_READS true
#define WRITE_BUFFER const void *
#define WRITE_READS false
#define AT_PARAMETER MPI_Offset offset,
#define AT_ARGUMENT offset,
#define HERE_PARAMETER
#define HERE_ARGUMENT

#define PARAMETERS(way, place) \
    ompi_file_t *file, place##_PARAMETER way##_BUFFER buffer, int count, ompi_datatype_t *type
#define STOCK(name) record_of(file, false)->stock.io_module_file_##name
#define ARGUMENTS(place) file, place##_ARGUMENT start, count, type
#define STAGE(way)                                                 \
    pml_staging_t staging;                                         \
    void *start = (void *)buffer;                                  \
    int error = stage(&staging, way##_READS, &start, count, type); \
    if (error) return error

#define BLOCKING(name, way, place)                                                   \
    static int staged_##name(PARAMETERS(way, place), ompi_status_public_t *status) { \
        STAGE(way);                                                                  \
        return pml_unstage(&staging, STOCK(name)(ARGUMENTS(place), status));         \
    }

#define NON_BLOCKING(name, way, place)                                          \
    static int staged_##name(PARAMETERS(way, place), ompi_request_t **handle) { \
        STAGE(way);                                                             \
        error = STOCK(name)(ARGUMENTS(place), handle);                          \
        return pml_unstage_later(&staging, error, file->f_comm, handle);        \
    }

#define SPLIT(name, way, place)                                                        \
    static int staged_##name##_begin(PARAMETERS(way, place)) {                         \
        STAGE(way);                                                                    \
        error = STOCK(name##_begin)(ARGUMENTS(place));                                 \
        return keep_split(record_of(file, false), &staging, type, error);              \
    }                                                                                  \
    static int staged_##name##_end(ompi_file_t *file, way##_BUFFER buffer,             \
                                   ompi_status_public_t *status) {                     \
        record_t *record = record_of(file, false);                                     \
        if (record->split_type)                                                        \
            buffer = (way##_READS ? record->split.output : record->split.input).start; \
        return end_split(record, STOCK(name##_end)(file, buffer, status));             \
    }

#define BOTH_WAYS(apply, prefix, suffix, place) \
    apply(prefix##read##suffix, READ, place) apply(prefix##write##suffix, WRITE, place)
#define EACH_PLAIN(apply, prefix)         \
    BOTH_WAYS(apply, prefix, , HERE)      \
    BOTH_WAYS(apply, prefix, _all, HERE)  \
    BOTH_WAYS(apply, prefix, _at, AT)     \
    BOTH_WAYS(apply, prefix, _at_all, AT) \
    BOTH_WAYS(apply, prefix, _shared, HERE)
#define EACH_BLOCKING(apply) EACH_PLAIN(apply, ) BOTH_WAYS(apply, , _ordered, HERE)
#define EACH_SPLIT(apply)           \
    BOTH_WAYS(apply, , _all, HERE)  \
    BOTH_WAYS(apply, , _at_all, AT) \
    BOTH_WAYS(apply, , _ordered, HERE)

EACH_BLOCKING(BLOCKING)
EACH_PLAIN(NON_BLOCKING, i)
EACH_SPLIT(SPLIT)

static int close_file(ompi_file_t *file) {
    record_t *record = record_of(file, true);
    file->f_io_selected_module.v2_0_0 = record->stock;
    int error = record->stock.io_module_file_close(file);
    end_split(record, MPI_ERR_PENDING);
    free(record);
    return error;
}

static void replace_functions(mca_io_base_module_2_0_0_t *table) {
#define REPLACE(name, ...) \
    if (table->io_module_file_##name) table->io_module_file_##name = staged_##name;
#define REPLACE_SPLIT(name, ...) REPLACE(name##_begin, ) REPLACE(name##_end, )
    EACH_BLOCKING(REPLACE)
    EACH_PLAIN(REPLACE, i)
    EACH_SPLIT(REPLACE_SPLIT)
    table->io_module_file_close = close_file;
}

int pml_open_file(open_t *stock, void *comm, const char *name, int mode, void *info, void *handle) {
    record_t *record = calloc(1, sizeof *record);
    int error = record ? stock(comm, name, mode, info, handle) : MPI_ERR_NO_MEM;
    ompi_file_t *file = error ? NULL : *(ompi_file_t **)handle;
    if (!file || file->f_io_version != MCA_IO_BASE_V_2_0_0 ||
        file->f_io_selected_module.v2_0_0.io_module_file_close == close_file) {
        free(record);
        return error;
    }
    record->file = file;
    record->stock = file->f_io_selected_module.v2_0_0;
    replace_functions(&file->f_io_selected_module.v2_0_0);
    pthread_mutex_lock(&lock);
    record->next = records;
    records = record;
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}
