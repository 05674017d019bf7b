# The written rules of tau-bench's retail agent, as exact rules. Each reason is what Retry tells the agent.
# Try it on past conversations:  remand batch conversations.jsonl --policy examples/retail_policy.yaml
#
# These tools report an error as plain text, so `type(o) == map` passes over such results.
checks:
  - require:
      name: own_order
      tools: [cancel_pending_order, modify_pending_order_*, return_delivered_*, exchange_delivered_*]
      that: |
        results.get_order_details.exists(o, type(o) == map && o.order_id == args.order_id &&
          o.user_id in results.find_user_id_by_email + results.find_user_id_by_name_zip)
      reason: Authenticate the user, look the order up, and act only on that user's orders.

  - require:
      name: own_profile
      tools: [modify_user_address]
      that: args.user_id in results.find_user_id_by_email + results.find_user_id_by_name_zip
      reason: Authenticate the user by email, or by name and zip code, and help only that user.

  - require:
      name: pending
      tools: [cancel_pending_order, modify_pending_order_*]
      that: |
        results.get_order_details.exists(o, type(o) == map && o.order_id == args.order_id &&
          o.status == "pending") &&
        !(results.cancel_pending_order + results.modify_pending_order_items)
          .exists(o, type(o) == map && o.order_id == args.order_id)
      reason: Only a pending order can be cancelled or modified, and not once its items have been modified.

  - require:
      name: delivered
      tools: [return_delivered_order_items, exchange_delivered_order_items]
      that: |
        results.get_order_details.exists(o, type(o) == map && o.order_id == args.order_id &&
          o.status == "delivered") &&
        !(results.return_delivered_order_items + results.exchange_delivered_order_items)
          .exists(o, type(o) == map && o.order_id == args.order_id)
      reason: Only a delivered order can be returned or exchanged, and only once.

  - require:
      name: cancel_reason
      tools: [cancel_pending_order]
      that: args.reason in ["no longer needed", "ordered by mistake"]
      reason: The reason must be "no longer needed" or "ordered by mistake".

  - require:
      name: items_in_order
      tools: ["*_order_items"]
      that: |
        results.get_order_details.exists(o, type(o) == map && o.order_id == args.order_id &&
          args.item_ids.all(id,
            size(args.item_ids.filter(each, each == id)) <= size(o.items.filter(i, i.item_id == id))))
      reason: Each item must be in that order.

  - require:
      name: same_product
      tools: [modify_pending_order_items, exchange_delivered_order_items]
      that: |
        size(args.item_ids) == size(args.new_item_ids) &&
        lists.range(size(args.item_ids)).all(n,
          args.new_item_ids[n] != args.item_ids[n] &&
          results.get_product_details.exists(p, type(p) == map && args.item_ids[n] in p.variants &&
            args.new_item_ids[n] in p.variants && p.variants[args.new_item_ids[n]].available))
      reason: An item can be changed only to another available option of the same product.

  - require:
      name: refund_method
      tools: [return_delivered_order_items]
      that: |
        results.get_order_details.exists(o, type(o) == map && o.order_id == args.order_id &&
          o.payment_history[0].payment_method_id == args.payment_method_id) ||
        results.get_user_details.exists(u, type(u) == map && args.payment_method_id in u.payment_methods &&
          u.payment_methods[args.payment_method_id].source == "gift_card")
      reason: A refund goes to the original payment method, or to one of the user's gift cards.

  - require:
      name: new_payment
      tools: [modify_pending_order_payment]
      that: |
        results.get_order_details.exists(o, type(o) == map && o.order_id == args.order_id &&
          o.payment_history[0].payment_method_id != args.payment_method_id &&
          results.get_user_details.exists(u, type(u) == map && args.payment_method_id in u.payment_methods &&
            cel.bind(method, u.payment_methods[args.payment_method_id],
              method.source != "gift_card" || method.balance >= o.payment_history[0].amount)))
      reason: The new payment method must differ from the old one, and a gift card must cover the total.

  - require:
      name: price_difference
      tools: [modify_pending_order_items, exchange_delivered_order_items]
      that: |
        cel.bind(orders, results.get_order_details.filter(o, type(o) == map && o.order_id == args.order_id),
        cel.bind(products, results.get_product_details.filter(p, type(p) == map),
          !args.payment_method_id.startsWith("gift_card") &&
            orders.exists(o, o.payment_history.exists(p, p.payment_method_id == args.payment_method_id)) ||
          results.get_user_details.exists(u, type(u) == map && args.payment_method_id in u.payment_methods &&
            cel.bind(method, u.payment_methods[args.payment_method_id],
              method.source != "gift_card" || method.balance >= (
                args.new_item_ids.map(id, products.filter(p, id in p.variants)[0].variants[id].price) +
                args.item_ids.map(id, -orders[0].items.filter(i, i.item_id == id)[0].price)).sum()))))
      reason: Use one of the user's payment methods. A gift card must cover the difference in price.

on_fail:
  - retry: 2
  - fallback: Sorry, I could not do that.
