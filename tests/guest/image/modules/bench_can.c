// SPDX-License-Identifier: GPL-2.0
/*
 * A test fixture: the CAN adapters can0 and can1, each cabled to another, far0 and far1.
 *
 * Unlike vcan, they use the kernel's CAN device layer, so they have a bit rate, a transmit queue
 * and bus-off with restart. A frame is delivered only if the bit rates match. Write `VERB NUMBER`
 * to the parameter `command`: unplug, plug, cut (no acknowledgement), connect or bus-off.
 */
#include <linux/can/dev.h>
#include <linux/can/error.h>
#include <linux/module.h>

#define CABLE_COUNT 2

struct adapter {
	struct can_priv can; /* The CAN device layer requires this as the first member. */
	struct net_device **other;
};

static struct net_device *near[CABLE_COUNT], *far[CABLE_COUNT];

static const struct can_bittiming_const timing = {
	.name = "bench",
	.tseg1_min = 2, .tseg1_max = 256,
	.tseg2_min = 1, .tseg2_max = 128,
	.sjw_max = 128,
	.brp_min = 1, .brp_max = 256, .brp_inc = 1,
};

static u32 get_bitrate(struct net_device *device)
{
	return ((struct can_priv *)netdev_priv(device))->bittiming.bitrate;
}

static netdev_tx_t transmit_frame(struct sk_buff *sent, struct net_device *device)
{
	struct adapter *adapter = netdev_priv(device);
	struct net_device *other = READ_ONCE(*adapter->other);
	struct can_frame *frame;

	if (can_dropped_invalid_skb(device, sent))
		return NETDEV_TX_OK;
	if (other && netif_running(other) && netif_carrier_ok(other) &&
	    get_bitrate(other) == get_bitrate(device)) {
		struct sk_buff *received = alloc_can_skb(other, &frame);

		if (received) {
			memcpy(frame, sent->data, sizeof(*frame));
			netif_rx(received);
		}
	}
	consume_skb(sent);
	return NETDEV_TX_OK;
}

static int set_mode(struct net_device *device, enum can_mode mode)
{
	((struct can_priv *)netdev_priv(device))->state = CAN_STATE_ERROR_ACTIVE;
	netif_wake_queue(device);
	return 0;
}

static int open_device(struct net_device *device)
{
	return open_candev(device) ?: set_mode(device, CAN_MODE_START);
}

static int stop_device(struct net_device *device)
{
	netif_stop_queue(device);
	((struct can_priv *)netdev_priv(device))->state = CAN_STATE_STOPPED;
	close_candev(device);
	return 0;
}

static const struct net_device_ops operations = {
	.ndo_open = open_device,
	.ndo_stop = stop_device,
	.ndo_start_xmit = transmit_frame,
};

static int register_adapter(struct net_device **own, struct net_device **other, const char *name,
			    int number)
{
	struct net_device *device = alloc_candev(sizeof(struct adapter), 0);
	struct adapter *adapter;

	if (!device)
		return -ENOMEM;
	adapter = netdev_priv(device);
	adapter->other = &other[number];
	adapter->can.clock.freq = 40000000;
	adapter->can.bittiming_const = &timing;
	adapter->can.do_set_mode = set_mode;
	device->netdev_ops = &operations;
	snprintf(device->name, IFNAMSIZ, "%s%d", name, number);
	own[number] = device;
	return register_candev(device);
}

static void enter_bus_off(struct net_device *device)
{
	struct can_frame *frame;
	struct sk_buff *report = alloc_can_err_skb(device, &frame);

	((struct can_priv *)netdev_priv(device))->state = CAN_STATE_BUS_OFF;
	can_bus_off(device);
	if (report) {
		frame->can_id |= CAN_ERR_BUSOFF;
		netif_rx(report);
	}
}

static int handle_command(const char *text, const struct kernel_param *parameter)
{
	struct net_device *device;
	unsigned int number;
	char verb[8];

	if (sscanf(text, "%7s %u", verb, &number) != 2 || number >= CABLE_COUNT)
		return -EINVAL;
	device = near[number];
	if (!strcmp(verb, "plug"))
		return device ? 0 : register_adapter(near, far, "can", number);
	if (!device)
		return -ENODEV;
	if (!strcmp(verb, "unplug")) {
		WRITE_ONCE(near[number], NULL);
		unregister_candev(device);
		free_candev(device);
	} else if (!strcmp(verb, "cut")) {
		netif_stop_queue(device);
	} else if (!strcmp(verb, "connect")) {
		netif_wake_queue(device);
	} else if (!strcmp(verb, "bus-off")) {
		enter_bus_off(device);
	} else {
		return -EINVAL;
	}
	return 0;
}
module_param_call(command, handle_command, NULL, NULL, 0200);

static int __init bench_can_init(void)
{
	int number, error = 0;

	for (number = 0; !error && number < CABLE_COUNT; number++)
		error = register_adapter(near, far, "can", number) ?:
			register_adapter(far, near, "far", number);
	return error;
}
module_init(bench_can_init);
MODULE_LICENSE("GPL");
