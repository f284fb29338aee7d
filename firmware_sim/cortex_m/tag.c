/* The firmware of the emulated tag. The emulator replaces the sensor FIFO and the radio. */
#include "ethotag_sensor.h"
#include "tag_uplink.h"

enum { SELF_TEST, RESTART, PUSH, SKIP, FLUSH, GET_STATE_ADDRESS, GET_STATE_BYTES };

typedef struct {
    uint32_t sample_index, phase;
    int32_t label, novelty_distance, scores[ETHOTAG_CLASSES], features[ETHOTAG_FEATURES];
    const char *name;
} window_report;

static ethotag_state state;
static ethotag_sensor sensor;
static window_report *reports;
static uint32_t report_count;

/* Without a report buffer nothing is copied, so that counted instructions are those of a real firmware. */
static void report_result(void *context, const ethotag_result *result)
{
    (void)context;
    count_window(result->label);
    if (reports == NULL) return;

    window_report *report = &reports[report_count++];
    report->sample_index = sensor.sample_index;
    report->phase = sensor.phase;
    report->label = result->label;
#ifdef ETHOTAG_NOVELTY_THRESHOLD
    report->novelty_distance = result->novelty_distance;
#endif
    for (size_t i = 0; i < ETHOTAG_CLASSES; i++) report->scores[i] = result->scores[i];
    for (size_t i = 0; i < ETHOTAG_FEATURES; i++) report->features[i] = state.features[i];
    report->name = ethotag_class_names[result->label];
}

/* PUSH, SKIP and FLUSH return the number of reports written to `report_buffer`. */
uint32_t entry(uint32_t command, const int16_t *block, uint32_t sample_count, window_report *report_buffer)
{
    if (command >= UPLINK_BOOT) return run_uplink_command(command, sample_count, (uint8_t *)report_buffer);
    reports = report_buffer;
    report_count = 0;
    if (command == PUSH) ethotag_sensor_push(&sensor, block, sample_count);
    else if (command == SKIP) ethotag_sensor_skip(&sensor, sample_count);
    else if (command == FLUSH) ethotag_sensor_flush(&sensor);
    else if (command == RESTART) ethotag_sensor_init(&sensor, &state, report_result, NULL);
    else if (command == SELF_TEST) return ethotag_self_test(&state);
    else if (command == GET_STATE_ADDRESS) return (uint32_t)(uintptr_t)&state;
    else if (command == GET_STATE_BYTES) return sizeof state;
    return report_count;
}
