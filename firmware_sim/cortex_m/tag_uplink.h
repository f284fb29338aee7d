/* The uplink commands of the emulated tag. They do nothing if the export has no uplink encoder. */
enum { UPLINK_BOOT = 16, UPLINK_ENCODE_BLE, UPLINK_ENCODE_LORAWAN, UPLINK_GET_ADDRESS, UPLINK_GET_BYTES };

#if __has_include("ethotag_uplink.h")
#include "ethotag_uplink.h"

static ethotag_uplink uplink;

static void count_window(uint16_t label) { ethotag_uplink_count(&uplink, label); }

/* `value` is the boot count or the battery voltage. An encoder returns the size of `payload`. */
static uint32_t run_uplink_command(uint32_t command, uint32_t value, uint8_t *payload)
{
    if (command == UPLINK_BOOT) ethotag_uplink_init(&uplink, value);
    if (command == UPLINK_GET_ADDRESS) return (uint32_t)(uintptr_t)&uplink;
    if (command == UPLINK_GET_BYTES) return sizeof uplink;
    if (command == UPLINK_ENCODE_BLE) {
        ethotag_uplink_encode_ble(&uplink, (uint16_t)value, payload);
        return ETHOTAG_UPLINK_BLE_BYTES;
    }
#ifdef ETHOTAG_UPLINK_LORAWAN_BYTES
    if (command == UPLINK_ENCODE_LORAWAN) {
        ethotag_uplink_encode_lorawan(&uplink, (uint16_t)value, payload);
        return ETHOTAG_UPLINK_LORAWAN_BYTES;
    }
#endif
    return 0;
}
#else
#define count_window(label)
#define run_uplink_command(command, value, payload) 0
#endif
